"""Arguments and exit statuses. A command imports what it needs only when it runs."""

import gc
import os
import sys
from contextlib import suppress
from typing import NoReturn


def entry_point() -> NoReturn:
    if sys.argv[1:2] != ["run"]:  # which hands signals and the environment on to its job
        from ddpmortem.inputs.private_folder import remove_when_terminated

        # Looking for plugins opens every installed package, and a plugin would be shown what the logs hold.
        os.environ["PYDANTIC_DISABLE_PLUGINS"] = "__all__"
        # NumPy would start a thread for each core, which is slow, and on a login node may be refused.
        os.environ["OPENBLAS_NUM_THREADS"] = "1"
        remove_when_terminated()
    if sys.argv[1:2] not in (["analyze"], ["check"]):
        sys.exit(main())
    gc.disable()
    status = main()
    with suppress(OSError):  # a closed pipe
        sys.stdout.flush()
        sys.stderr.flush()
    os._exit(status)


def main(arguments: list[str] | None = None) -> int:
    import typer

    from ddpmortem.cli.app import app
    from ddpmortem.errors import DdpmortemError

    for stream in (sys.stdout, sys.stderr):
        if hasattr(stream, "reconfigure"):  # a console that cannot show a character must not end the report
            stream.reconfigure(errors="replace")
    try:
        status = app(arguments, prog_name="ddpmortem", standalone_mode=False)
    except DdpmortemError as error:
        return _refuse(str(error))
    except (typer.Abort, KeyboardInterrupt):
        return 130
    except Exception as error:
        # Typer has shipped its usage errors under more than one module, always with these two members.
        if getattr(error, "exit_code", None) == 2 and hasattr(error, "format_message"):
            return _refuse_usage(error.format_message())
        raise
    return status if isinstance(status, int) else 0


def _refuse_usage(message: str) -> int:
    if message.startswith("Usage:"):  # no command was given, and this is the whole help
        print(message, file=sys.stderr)
    elif message:
        _refuse(f"{message.replace('Value error, ', '')} (see --help)")
    return 2


def _refuse(message: str) -> int:
    from ddpmortem.render.escaping.workflow_commands import defused_text
    from ddpmortem.report.masking import mask

    print(defused_text(f"ddpmortem: {' '.join(mask(message).split())}"), file=sys.stderr)
    return 2
