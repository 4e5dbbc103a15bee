"""Goes back into a source after the scan, for the lines that no anchor marks."""

import io
import shutil
import tempfile
import threading
from collections import OrderedDict
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import lru_cache
from typing import IO

from ddpmortem.facts.anchors import Anchors
from ddpmortem.facts.digests import Call
from ddpmortem.facts.events import Line
from ddpmortem.facts.lazy_regex import lazy_regex
from ddpmortem.facts.sources import Source, Span
from ddpmortem.ingest.documents import PASTE_BYTES, small_text
from ddpmortem.ingest.dumps.flight_recorder import read_calls
from ddpmortem.ingest.lines.chunks import CHUNK_BYTES, Chunk, Readable, chunks, line_feeds_in
from ddpmortem.ingest.lines.prefixes import parse_line
from ddpmortem.ingest.lines.split_cache import split_usual
from ddpmortem.inputs.limits import DEFAULT_LIMITS, Limits
from ddpmortem.inputs.opener import open_source
from ddpmortem.inputs.problems import no_room

Words = tuple[str, ...] | None
"""Only lines with one of these are wanted; None wants all."""
Wanted = Callable[[bytes], bool] | None
"""A test of the raw line, which is quicker than parsing its prefixes."""

_OPEN_FILES = 32
_LINE_BYTES = 12_000
_SHORT_LINE_BYTES = 500
_LINE_END = lazy_regex(rb"[\r\n]")


@lru_cache(maxsize=64)
def _anchors(words: tuple[str, ...]) -> Anchors:
    return Anchors(words)


class _Window:
    """A reader's own position in a shared file, so that several walks can go on at once."""

    def __init__(self, reader: "Reader", source: Source, position: int) -> None:
        self.reader, self.source, self.position = reader, source, position

    def read(self, size: int) -> bytes:
        data = self.reader.bytes_at(self.source, self.position, size)
        self.position += len(data)
        return data


class Reader:
    """Reads any part of any source, by the offsets that `scan` gave. A source that cannot seek is spooled."""

    def __init__(self, limits: Limits = DEFAULT_LIMITS) -> None:
        self._limits = limits
        self._open: OrderedDict[Source, IO[bytes]] = OrderedDict()
        self._lock = threading.Lock()
        self.before_read: Callable[[], None] = lambda: None
        """For a program that reads in one thread, and has another that must not wait."""
        self.problems: dict[str, str | None] = {}
        """By its name, why a source that had to be spooled is not there in full."""

    def close(self) -> None:
        with self._lock:
            while self._open:
                self._open.popitem()[1].close()

    def bytes_at(self, source: Source, offset: int, size: int) -> bytes:
        self.before_read()
        with self._lock, suppress(OSError):  # a file that has vanished since the scan reads as empty
            if source not in self._open:
                self._open[source] = self._seekable(source)
                if len(self._open) > _OPEN_FILES:
                    self._open.popitem(last=False)[1].close()
            self._open.move_to_end(source)
            self._open[source].seek(offset)
            return self._open[source].read(size)
        return b""

    def size(self, source: Source) -> int:
        """Unpacked."""
        self.bytes_at(source, 0, 0)
        with self._lock:
            return self._open[source].seek(0, 2) if source in self._open else 0

    def _seekable(self, source: Source) -> IO[bytes]:
        if small := small_text(source, self._limits):
            return small
        if source.seekable:
            return open_source(source, self._limits)
        spool = tempfile.SpooledTemporaryFile(4 << 20)  # noqa: SIM115
        try:
            with open_source(source, self._limits) as stream:
                shutil.copyfileobj(stream, spool, CHUNK_BYTES)
                self.problems[source.name] = stream.problem
            spool.flush()
        except OSError as error:
            self.problems[source.name] = no_room(error)
            with suppress(OSError):
                spool.close()
            return io.BytesIO()
        return spool

    def stream(self, source: Source, start: int) -> Readable:
        return _Window(self, source, start)

    def chunks(self, source: Source, span: Span, size: int = CHUNK_BYTES) -> Iterator[Chunk]:
        return chunks(self.stream(source, span.start), span.start, span.stop, size, self._limits.max_line)

    def lines(
        self, source: Source, span: Span, words: Words = None, size: int = 1 << 16, wanted: Wanted = None
    ) -> Iterator[Line]:
        """The lines of a span that starts at a line's start, with prefixes parsed and colour removed."""
        for chunk in self.chunks(source, span, size):
            yield from _lines_at(chunk, segments(chunk, words), wanted)

    def chunk_within(self, source: Source, start: int, stop: int) -> Chunk:
        """The lines that start between two arbitrary offsets. A very long last one is cut."""
        before = min(start, 1)
        data = self.bytes_at(source, start - before, stop - start + before + _LINE_BYTES)
        first, last = _LINE_END.search(data), _LINE_END.search(data, max(stop - start + before - 1, 0))
        cut = 0 if start == 0 else first.end() if first else len(data)
        return Chunk(start - before + cut, data[cut : last.end() if last else None])

    def lines_within(
        self, source: Source, start: int, stop: int, words: Words = None, wanted: Wanted = None
    ) -> Iterator[Line]:
        chunk = self.chunk_within(source, start, stop)
        yield from _lines_at(chunk, segments(chunk, words), wanted)

    def lines_backwards(
        self, source: Source, start: int, stop: int, words: Words = None, wanted: Wanted = None
    ) -> Iterator[Line]:
        size = 1 << 13
        while stop > start:
            offset = max(start, stop - size)
            data = self.bytes_at(source, offset, stop - offset)
            cut = 0 if offset == start else data.find(b"\n", 0, -1) + 1
            if offset > start and cut == 0 and size >= CHUNK_BYTES:
                cut = data.find(b"\r", 0, -1) + 1 or 1
            if cut or offset == start:
                chunk = Chunk(offset + cut, data[cut:])
                yield from _lines_at(chunk, segments(chunk, words), wanted, order=-1)
                stop = offset + cut
            size = min(size * 4, CHUNK_BYTES)

    def text_above(self, source: Source, offset: int) -> str:
        """That of the line before the one at an offset, if it is short."""
        above = self.lines_backwards(source, max(offset - _SHORT_LINE_BYTES, 0), offset)
        return next((line.text for line in above), "")

    def line_number(self, source: Source, offset: int, known: Sequence[tuple[int, int]] = ()) -> int:
        """As `grep -n` counts. `known` pairs offsets with the line feeds before them."""
        position, feeds = max((pair for pair in known if pair[0] <= offset), default=(0, 0))
        while position < offset and (data := self.bytes_at(source, position, min(CHUNK_BYTES, offset - position))):
            position, feeds = position + len(data), feeds + line_feeds_in(data)
        return feeds + 1

    def saved_line(self, source: Source, number: int) -> bytes:
        """A line of a paste-sized file as it was saved, before wrapped lines were joined."""
        with suppress(OSError), open_source(source, self._limits) as stream:
            return b"".join(stream.read(PASTE_BYTES).split(b"\n")[number - 1 : number])
        return b""

    def calls(self, source: Source) -> list[Call]:
        """Every entry of a flight-recorder dump."""
        with suppress(OSError), open_source(source, self._limits) as stream:
            return read_calls(stream)
        return []


def segments(chunk: Chunk, words: Words) -> list[tuple[int, int]]:
    """The bounds of the chunk's segments that hold one of the words."""
    found = []
    end = -1
    if words is None:
        for length in map(len, chunk.data.replace(b"\r", b"\n").split(b"\n")):
            end += length + 1
            if length:
                found.append((end - length, end))
        return found
    for position, _ in _anchors(words).find(chunk.data):
        if position > end + 1:
            start, end = chunk.segment(position - 1)
            found.append((start, end))
    return found


def _lines_at(chunk: Chunk, bounds: list[tuple[int, int]], wanted: Wanted, order: int = 1) -> Iterator[Line]:
    for start, end in bounds[::order]:
        if wanted is None or wanted(chunk.data[start:end]):
            yield from lines_in(chunk, start, end)[::order]


def lines_in(chunk: Chunk, start: int, end: int) -> list[Line]:
    raw = chunk.data[start:end]
    if not chunk.follows_return(start) and (usual := split_usual(raw)):
        writer, line, _, cut = usual
        return [Line(chunk.offset + start, writer, line[:cut], line[cut:])]
    return parse_line(chunk.offset + start, raw[:_LINE_BYTES], chunk.inherited(start))
