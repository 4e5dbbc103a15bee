"""Samples the text and the frames that a job's profile is read from. The amount does not grow with the job."""

from collections.abc import Iterator, Sequence
from itertools import takewhile
from typing import TypeVar

from ddpmortem.correlate.attempt import Attempt
from ddpmortem.correlate.logs import LogSection
from ddpmortem.facts.claims import Frame
from ddpmortem.facts.events import Raised, Stack
from ddpmortem.facts.recorded import Idle, Watched
from ddpmortem.ingest.lines.kinds import without_digits

_FILES = 4
_HEAD_BYTES = 384 << 10
_TAIL_BYTES = 64 << 10
_STACKS = 48
T = TypeVar("T")


def sampled_logs(attempt: Attempt) -> list[LogSection]:
    """Rank 0 prints the settings. Of the other files, those named alike say the same."""
    history = attempt.history
    unlike: dict[bytes, LogSection] = {}
    for section in history.files_of(0)[:_FILES] + history.main_files():
        unlike.setdefault(without_digits(section.log.source.name), section)
    # With a file for each node, the first node's holds rank 0 but need not be the largest.
    first = history.files_of(None)[:1]
    return list(dict.fromkeys([*list(unlike.values())[:_FILES], *first]))


def heads_and_tails(attempt: Attempt, sections: Sequence[LogSection]) -> bytes:
    parts = []
    for section in sections:
        source, size = section.log.source, section.size
        if size <= _HEAD_BYTES + _TAIL_BYTES:
            parts.append(attempt.reader.bytes_at(source, section.start, size))
        else:  # a cut line could give half a version
            parts.append(attempt.reader.bytes_at(source, section.start, _HEAD_BYTES).rpartition(b"\n")[0])
            parts.append(attempt.reader.bytes_at(source, section.stop - _TAIL_BYTES, _TAIL_BYTES).partition(b"\n")[2])
    return b"\n".join(parts)


def running_frames(attempt: Attempt) -> str:
    """A line of `/path:function` for each frame of a library that was called, not just imported."""
    frames = {frame for stack in _stacks(attempt) for frame in takewhile(_is_no_import, stack)}
    return "\n".join(f"/{frame.file}:{frame.function}" for frame in frames).replace("\\", "/")


def _is_no_import(frame: Frame) -> bool:
    is_statement = frame.code.startswith(("import ", "from "))
    is_package = frame.function == "<module>" and frame.file.endswith("__init__.py")
    return not (is_statement or is_package or frame.file.startswith("<frozen importlib"))


def _stacks(attempt: Attempt) -> Iterator[Sequence[Frame]]:
    for raised in _spread(attempt.all(Raised)):
        yield from (link.frames for link in raised.fact.links)
    yield from (seen.fact.frames for seen in _spread(attempt.all(Stack)))
    yield from (seen.fact.frames for seen in _spread(attempt.all(Idle)))
    yield from (stack for seen in _spread(attempt.all(Watched)) for stack in seen.fact.stacks[:1])
    yield from (dump.digest.last.stack for dump in _spread(attempt.dumps) if dump.digest.last)


def _spread(items: Sequence[T]) -> list[T]:
    """With the last, which is often the launcher's."""
    return [*items[: -1 : len(items) // _STACKS + 1], *items[-1:]]
