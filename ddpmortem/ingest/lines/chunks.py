"""Cuts a stream into chunks of whole lines, and a chunk into segments, which a CR ends as well as an LF."""

from collections.abc import Iterator
from typing import Protocol

from ddpmortem.facts.events import NOBODY, LineSource
from ddpmortem.ingest.lines.prefixes import clean, split_prefix

CHUNK_BYTES = 1 << 20
_LONGEST_WHOLE_LINE = 1 << 22
_PREFIX_REACH = 1 << 16
_RETURN = ord("\r")
_SMALL = 1 << 16
_NEAR = 1 << 12
"""A line this short and without a CR is found in place, which saves a copy of the chunk."""


class Readable(Protocol):
    def read(self, size: int, /) -> bytes: ...


class Chunk:
    __slots__ = ("_flat", "data", "offset", "starts_mid_line")

    def __init__(self, offset: int, data: bytes, starts_mid_line: bool = False) -> None:
        self.offset = offset
        self.data = data
        self.starts_mid_line = starts_mid_line
        self._flat: bytes | None = data
        """The data with an LF for each CR. Of a large chunk it is made only when it is needed."""
        if _RETURN in data:
            self._flat = data.replace(b"\r", b"\n") if len(data) <= _SMALL else None

    def segment(self, position: int) -> tuple[int, int]:
        """The bounds of the segment that holds `position`, without its terminator."""
        flat = self._flat
        if flat is None:
            data = self.data
            start = data.rfind(b"\n", position - _NEAR if position > _NEAR else 0, position) + 1
            end = data.find(b"\n", position, position + _NEAR)
            if end >= 0 and (start or position <= _NEAR) and data.find(_RETURN, start, end) < 0:
                return start, end
            flat = self._flat = data.replace(b"\r", b"\n")
        end = flat.find(b"\n", position)
        return flat.rfind(b"\n", 0, position) + 1, len(flat) if end < 0 else end

    def follows_return(self, start: int) -> bool:
        return start > 0 and self.data[start - 1] == _RETURN

    def inherited(self, start: int) -> LineSource:
        """The launcher's prefix of the line, for a segment that a progress bar's CR parted from it."""
        data = self.data
        if not self.follows_return(start):
            return NOBODY
        line_start = data.rfind(b"\n", max(0, start - _PREFIX_REACH), start) + 1
        if line_start == 0 and (start >= _PREFIX_REACH or self.starts_mid_line):
            return NOBODY
        if data.find(b"\n", start, start + _PREFIX_REACH) < 0:  # in a file that ends lines with CR, each has its own
            return NOBODY
        return split_prefix(clean(data[line_start : min(start, line_start + 400)].partition(b"\r")[0]))[0]


def line_feeds_in(data: bytes) -> int:
    """`count` looks at each byte, and takes up to five times as long."""
    return len(data) - len(data.replace(b"\n", b""))


def chunks(stream: Readable, offset: int, stop: int | None, size: int, max_line: int) -> Iterator[Chunk]:
    """From the stream's position, which is `offset`. What a segment has beyond `max_line` may be left out."""
    pending = b""
    mid_line = False
    while True:
        wanted = max(size, len(pending))
        if stop is not None:
            wanted = min(wanted, stop - offset - len(pending))
        block = stream.read(wanted) if wanted > 0 else b""
        if not block:
            if pending:
                yield Chunk(offset, pending, mid_line)
            return
        if cut := block.rfind(b"\n") + 1:
            whole = pending + memoryview(block)[:cut] if pending else block[:cut]  # one copy, not two
            yield Chunk(offset, whole, mid_line)
            offset, pending, mid_line = offset + len(whole), block[cut:], False
            continue
        data = pending + block
        cut = data.rfind(b"\n") + 1
        if cut == 0 and len(data) > _LONGEST_WHOLE_LINE:
            cut = data.rfind(b"\r", 0, -_PREFIX_REACH) + 1
        if cut:
            yield Chunk(offset, data[:cut], mid_line)
            offset, pending, mid_line = offset + cut, data[cut:], data[cut - 1] != 10
        elif len(data) > max(max_line + _PREFIX_REACH, _LONGEST_WHOLE_LINE):
            yield Chunk(offset, data, mid_line)
            skipped, pending = _skip_segment(stream, size)
            offset, mid_line = offset + len(data) + skipped, True
            if stop is not None:
                pending = pending[: max(0, stop - offset)]
        else:
            pending = data


def _skip_segment(stream: Readable, size: int) -> tuple[int, bytes]:
    skipped = 0
    while block := stream.read(size):
        end = block.replace(b"\r", b"\n").find(b"\n")
        if end >= 0:
            return skipped + end, block[end:]
        skipped += len(block)
    return skipped, b""
