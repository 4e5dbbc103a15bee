"""Gives the text of a source: a log as it is, and the output held in an error.json, a notebook or an export."""

import io
from collections.abc import Iterator
from datetime import datetime, timezone
from typing import Any

import msgspec

from ddpmortem.facts.sources import Source
from ddpmortem.ingest.lines.hard_wraps import rejoined
from ddpmortem.inputs.limits import Limits
from ddpmortem.inputs.opener import read_start
from ddpmortem.inputs.problems import Problems
from ddpmortem.inputs.wrappers.exports import export_lines

PASTE_BYTES = 200_000
_DOCUMENT_BYTES = 256 << 20
_TOO_LARGE = "read in part: a JSON array of more than 256 MiB; save it as JSON lines, with `jq -c '.[]'`"


class Text(io.BytesIO):
    """A small source, read whole."""

    problem: str | None = None
    rewrapped = False


def small_text(source: Source, limits: Limits) -> Text | None:
    """The text of a document or of a paste-sized log. A larger log is streamed instead."""
    if source.kind in ("record", "metrics") or (source.kind == "text" and source.size > PASTE_BYTES):
        return None
    data, problem = read_start(source, limits, PASTE_BYTES + 1 if source.kind == "text" else _DOCUMENT_BYTES)
    if source.kind == "text":
        if len(data) > PASTE_BYTES:
            return None
        text = unwrapped(data)
    elif source.kind == "export":
        problems = Problems()
        text = Text("\n".join(export_lines(data.decode("utf-8-sig", "replace"), problems)).encode(errors="replace"))
        problem = problem or (_TOO_LARGE if len(data) == _DOCUMENT_BYTES else problems.main)
    else:
        try:
            document = msgspec.json.decode(data.decode("utf-8-sig", "replace"))
            pieces = _error_file(document) if source.kind == "error_file" else _notebook(document)
            text = Text("\n".join(pieces).encode(errors="replace"))
        except (ValueError, RecursionError, TypeError, AttributeError, KeyError, OverflowError, OSError):
            text, problem = Text(), problem or "skipped: its JSON is cut short or has another shape"
    text.problem = problem
    return text


def unwrapped(data: bytes) -> Text:
    """Of a paste-sized log."""
    joined = rejoined(data)
    text = Text(joined or data)
    text.rewrapped = joined is not None
    return text


def _error_file(document: Any) -> Iterator[str]:
    message = document["message"]
    extra = document if isinstance(message, str) else message.get("extraInfo", {})
    text = extra.get("py_callstack") or (message if isinstance(message, str) else message["message"])
    stamp = extra.get("timestamp")
    prefix = f"{datetime.fromtimestamp(int(stamp), timezone.utc):%Y-%m-%dT%H:%M:%S}Z " if stamp else ""
    yield from (prefix + line for line in text.split("\n"))


def _notebook(document: Any) -> Iterator[str]:
    for cell in document["cells"]:
        for output in cell.get("outputs", ()):
            if output.get("output_type") == "error":
                yield from output.get("traceback") or [f"{output['ename']}: {output['evalue']}"]
            elif output.get("output_type") == "stream":
                yield "".join(output["text"])
