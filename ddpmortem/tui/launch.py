"""Runs the app as the whole of a process, which is tuned for answering keys while threads read."""

import gc
import sys
from collections.abc import Sequence

from ddpmortem.tui.loading import Load, started_early


def browse(load: Load, paths: Sequence[str], other_inputs: Sequence[str]) -> int:
    # A full collection stops every thread, for longer than a key may take.
    gc.set_threshold(5_000, 2, 4_000)
    with started_early(load) as wait:
        from ddpmortem.tui.app import Browser

        # The screen's thread gives up the interpreter at every write, and would wait 5 ms to get it back.
        sys.setswitchinterval(0.0005)
        app = Browser(wait, paths, other_inputs)
        try:
            app.run()
        finally:
            app.release()
    gc.freeze()  # nothing is gained by collecting on the way out
    if app.failure is not None:
        raise app.failure
    return app.return_code or 0
