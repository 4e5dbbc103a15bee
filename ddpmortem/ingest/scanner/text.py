"""One quick pass over a text log. Python sees only the lines with an anchor, and the blocks that they open."""

from bisect import bisect_left
from collections.abc import Iterable
from typing import IO, TYPE_CHECKING

from ddpmortem.facts.digests import TextDigest
from ddpmortem.facts.events import NOBODY, Announced, BadLoss, Event, Fact, Line, LineSource, Note, Setting
from ddpmortem.facts.sources import Span
from ddpmortem.ingest.formats.displayed.quoting import Quoting, quoting_at
from ddpmortem.ingest.formats.frames import unflattened
from ddpmortem.ingest.lines.chunks import CHUNK_BYTES, Chunk, Readable, chunks, line_feeds_in
from ddpmortem.ingest.lines.prefixes import clean, records, split_logger, tagged
from ddpmortem.ingest.lines.split_cache import SplitLine, split_usual
from ddpmortem.ingest.scanner import blocks, repeats
from ddpmortem.ingest.scanner.blocks import Blocks
from ddpmortem.ingest.scanner.folding import RepeatFolder, echoes_of
from ddpmortem.ingest.scanner.line_matcher import COLL_ANCHOR, FENCE_ANCHOR, KEPT_CHARS, LineMatcher, Plan
from ddpmortem.ingest.scanner.splicing import Record, remainder_in, unquoted
from ddpmortem.ingest.scanner.surroundings import WINDOW, Surroundings
from ddpmortem.inputs.limits import Limits

if TYPE_CHECKING:
    from ddpmortem.ingest.scanner.call_counter import CallCounter

_PARSED_BYTES = 12_000
_ANCHORS_PER_LINE = 64
_FEW_LINES = 64
"""Up to so many anchored lines, a search for repeats costs more than it can save."""
_ESCAPE = 0x1B
_AnchoredLine = tuple[int, int, int, tuple[int, ...]]
"""A segment's bounds, a place in its first anchor, and its anchors."""


class _Scan:
    def __init__(self, matcher: LineMatcher, limits: Limits, surroundings: Surroundings) -> None:
        self.surroundings = surroundings
        self.matcher = matcher
        self.limits = limits
        self.digest = TextDigest()
        self.fresh: list[Event] = []
        self.notes: list[Note] = []
        self.folder = RepeatFolder()
        self.blocks = Blocks(self.fresh, matcher.classify, surroundings)
        self.call_counter: CallCounter | None = None
        self.block_reach = 0
        self.spliced_until = 0
        """The end of a line that was read as the rest of the one above."""

    def feed(self, chunk: Chunk) -> None:
        data = chunk.data
        lines, held = _anchored_lines(chunk, self.matcher.anchors.find(data))
        self.surroundings.enter(chunk, FENCE_ANCHOR in held)
        if COLL_ANCHOR in held:
            if self.call_counter is None:
                from ddpmortem.ingest.scanner import call_counter  # Only these lines are worth importing NumPy.

                self.call_counter = call_counter.CallCounter(self.digest.call_logs)
            self.call_counter.add(data, chunk.offset)
        if len(data) > self.limits.max_line:
            self._check_lengths(chunk)
        position = 0
        for run in repeats.runs(data) if len(lines) > _FEW_LINES else ():
            self._read_lines(chunk, lines, position, run.start)
            position = self._enter_run(chunk, lines, run)
        self._read_lines(chunk, lines, position, len(data))
        self.folder.add(self.fresh, self.notes)
        self.fresh.clear()
        self.notes.clear()

    def _enter_run(self, chunk: Chunk, lines: list[_AnchoredLine], run: repeats.Run) -> int:
        """Reads the first copies, and counts those in the middle if that gives the same. Returns where to go on."""
        position, notes, given = run.start, len(self.notes), []
        quoted_lines = self.surroundings.quoted_lines
        for _ in range(repeats.KEPT_COPIES):
            known = len(self.fresh)
            self._read_lines(chunk, lines, position, position + run.length)
            position += run.length
            given.append(self.fresh[known:])
        # What quotes the first copies need not reach the later ones.
        if self.surroundings.quoted_lines > quoted_lines:
            return position
        if len(self.notes) > notes or not repeats.are_alike(*given[-2:]) or not self.blocks.is_renewed_by(given[-1]):
            return position
        middle = run.copies - 2 * repeats.KEPT_COPIES
        for event in given[-1]:
            event.count += middle
        self.block_reach += middle * run.length
        return position + middle * run.length

    def _read_lines(self, chunk: Chunk, lines: list[_AnchoredLine], position: int, stop: int) -> None:
        data, lanes, max_line = chunk.data, self.blocks.lanes, self.limits.max_line
        plan_of, note_at = self.matcher.plan, self.matcher.note_at
        if position or stop < len(data):
            lines = lines[bisect_left(lines, (position,)) : bisect_left(lines, (stop,))]
        echoes: tuple[bytes, ...] = ()
        for start, end, first, anchors in lines:
            offset = chunk.offset + start
            if lanes:
                self._read_open_blocks(chunk, position, start)
                if lanes and offset > self.block_reach:
                    self.blocks.close()
            position = end + 1
            raw = data[start:end] if end - start <= _PARSED_BYTES // 2 else b""
            if first - start >= max_line or offset < self.spliced_until:
                continue
            plan = plan_of(anchors)
            if plan.may_be_note and (note := note_at(offset, raw.partition(b"] NCCL INFO ")[2])):
                self.notes.append(note)
                continue
            stands_alone = not (lanes or plan.opens_block or chunk.follows_return(start))
            if stands_alone and raw.endswith(echoes):
                continue
            if stands_alone and (usual := split_usual(raw)):
                echoes = echoes_of(raw, self.fresh) if self._read(offset, usual, plan) else ()
            else:
                echoes = ()
                self._segment(chunk, start, end, plan, first)
        self._read_open_blocks(chunk, position, stop)

    def _check_lengths(self, chunk: Chunk) -> None:
        for position in range(0, len(chunk.data), max(1, self.limits.max_line // 2)):
            start, end = chunk.segment(position)
            if end - start > self.limits.max_line:
                self.digest.problem = self.limits.line_problem
                return

    def _read_open_blocks(self, chunk: Chunk, position: int, stop: int) -> None:
        while self.blocks.lanes and position < stop:
            _, end = chunk.segment(position)
            if chunk.offset + position > self.block_reach:
                self.blocks.close()
            elif end > position and chunk.offset + position >= self.spliced_until:
                self._segment(chunk, position, end, None, position)
            position = end + 1

    def _segment(self, chunk: Chunk, start: int, end: int, plan: Plan | None, first_anchor: int) -> None:
        offset = chunk.offset + start
        raw = chunk.data[start : min(end, start + _PARSED_BYTES)]
        if first_anchor - start > _PARSED_BYTES // 2:
            raw = raw[:300] + " … ".encode() + chunk.data[first_anchor - 1000 : min(end, first_anchor + _PARSED_BYTES)]
        text = clean(raw)
        if plan is not None and plan.opens_block:
            self.block_reach = offset + blocks.REACH
        found = records(text, chunk.inherited(start))
        if len(found) > 1:
            found = unquoted(found)
        if len(found) > 1 and self._read_torn(offset, found[0]):
            del found[0]
            plan = self.matcher.plan_for(found[0][2])
        if '", line ' in text:
            found = [(writer, prefix, piece) for writer, prefix, body in found for piece in _lines_of(body)]
        for writer, prefix, body in found:
            # Colour may have split an anchor, and a fused line's anchors belong to one record only.
            own = self.matcher.plan_for(body) if len(found) > 1 or _ESCAPE in raw else plan
            self._record(offset, writer, prefix, body, own)

    def _read_torn(self, offset: int, record: Record) -> bool:
        """Reads a line of a traceback that another writer cut into, with the rest that follows that writer's line."""
        writer, prefix, body = record
        if writer == NOBODY or not self.blocks.has_traceback(writer):
            return False
        rest, length = remainder_in(self.surroundings.onward(offset)[: max(0, self.block_reach - offset)])
        self.spliced_until = offset + length
        known = len(self.fresh)
        self._record(offset, writer, prefix, body + rest, self.matcher.plan_for(body + rest))
        for event in self.fresh[known:]:
            if event.offset == offset:  # it is quoted only as far as the line that is cited
                event.text = (prefix + body)[len(event.head) :][:KEPT_CHARS]
        self.blocks.note_cut(writer, offset, len(rest))
        return True

    def _record(self, offset: int, lane: LineSource, prefix: str, body: str, plan: Plan | None) -> None:
        writer, cut, from_nccl = split_logger(body, lane)
        in_traceback = False
        if not from_nccl and (self.blocks.lanes or (plan is not None and plan.opens_block)):
            anchored = plan is not None and plan.opens_block
            line = Line(offset, lane, prefix + body[:cut], body[cut:])
            in_traceback = self.blocks.feed(line, anchored, cut > 0)
        if plan is not None and not (in_traceback and body.startswith("   ", cut)):
            writer = writer if from_nccl else tagged(writer, body[cut:])
            self._read(offset, (writer, prefix + body, len(prefix), len(prefix) + cut), plan, in_traceback)

    def _read(self, offset: int, split: SplitLine, plan: Plan, in_block: bool = False) -> bool:
        """Whether it found a fact that says all of the line."""
        writer, line, start, cut = split
        head, text = line[:cut], line[cut:]
        # The thousands of lines of torch's C++ and of NCCL have no fields, so only a sample around them quotes them.
        is_native = ".cpp:" in head or text.startswith(("NCCL ", "  what():"))
        may_quote = not is_native or self.surroundings.may_be_in_sample(offset)
        for parser in plan.parsers:
            if (fact := parser.parse(text)) is not None:
                if may_quote and self._is_quoted(offset, split, parser.anchors, fact):
                    continue
                self.fresh.append(Event(offset, writer, head, text[:KEPT_CHARS], fact))
                if parser.final:
                    return True
        if plan.signatures and not in_block and (matched := self.matcher.matched(plan, line[start:])) is not None:
            column = start + matched.hits[0].column
            if may_quote and self._quoting(offset, split, column):
                return False
            kept = text[:KEPT_CHARS] if column - cut < 200 else "…" + line[column - 80 : column + KEPT_CHARS]
            self.fresh.append(Event(offset, writer, head, kept, matched))
        return False

    def _is_quoted(self, offset: int, split: SplitLine, anchors: tuple[str, ...], fact: Fact) -> bool:
        if type(fact) is BadLoss:  # a loss is itself a field, and `progress` judges it
            return False
        _, line, _, cut = split
        column = next((at for anchor in anchors if (at := line.find(anchor, cut)) >= 0), cut)
        quoting = self._quoting(offset, split, column + 1)
        # Printed settings are where a job states its size and versions.
        return quoting == "sample" or (quoting == "setting" and type(fact) not in (Announced, Setting))

    def _quoting(self, offset: int, split: SplitLine, column: int) -> Quoting | None:
        writer, line, start, cut = split
        within = quoting_at(line[cut:], column - cut)
        return within or self.surroundings.quoting(offset, writer, line[start:], column - start)

    def finish(self) -> TextDigest:
        self.blocks.close()
        self.folder.add(self.fresh)
        if self.call_counter is not None:
            self.call_counter.settle()
        self.digest.events, self.digest.notes = self.folder.events(), self.folder.notes()
        return self.digest


def _lines_of(body: str) -> list[str]:
    lines = unflattened(body)
    return [body] if len(lines) > 1 and quoting_at(body, body.find('", line ')) else lines


def _anchored_lines(chunk: Chunk, hits: Iterable[tuple[int, int]]) -> tuple[list[_AnchoredLine], list[int]]:
    """Also the anchors that belong to the chunk as a whole."""
    lines: list[_AnchoredLine] = []
    anchors: tuple[int, ...] = ()
    held: list[int] = []
    start, end, first = 0, -1, 0
    for position, anchor in hits:
        if anchor <= FENCE_ANCHOR:
            held.append(anchor)
        elif position > end + 1:
            if anchors:
                lines.append((start, end, first, anchors))
            # An anchor may end with the line feed, so step back onto the line itself.
            first, anchors = position - 2, (anchor,)
            start, end = chunk.segment(first)
        elif len(anchors) < _ANCHORS_PER_LINE:
            anchors += (anchor,)
    if anchors:
        lines.append((start, end, first, anchors))
    return lines, held


def scan_text(stream: IO[bytes], span: Span, matcher: LineMatcher, limits: Limits, chunk_bytes: int) -> TextDigest:
    is_part = span.start > 0 or span.stop is not None
    start, stop, before = 0, None, b""
    if is_part:
        start = _quiet_point(stream, span.start, matcher, span.stop)
        if (
            span.stop is not None and start >= span.stop
        ):  # one block runs through this range, and an earlier one reads it
            return TextDigest()
        stop = None if span.stop is None else _quiet_point(stream, span.stop, matcher)
        stream.seek(max(0, start - WINDOW))
        before = stream.read(min(start, WINDOW))
    surroundings = Surroundings(stream, start, before)
    scan = _Scan(matcher, limits, surroundings)
    line_feeds, end = 0, start
    for chunk in chunks(surroundings, start, stop, chunk_bytes, limits.max_line):
        scan.feed(chunk)
        end = chunk.offset + len(chunk.data)
        if is_part:  # counting is slow, so in a small file it is left until a line is cited
            line_feeds += line_feeds_in(chunk.data)
    digest = scan.finish()
    digest.size = end
    if is_part:
        digest.line_feeds.append((end, line_feeds))
    return digest


def scan_alone(stream: Readable, span: Span, matcher: LineMatcher, limits: Limits) -> TextDigest:
    """The stream stands at the start of the span."""
    surroundings = Surroundings(stream, span.start, b"")
    scan = _Scan(matcher, limits, surroundings)
    for chunk in chunks(surroundings, span.start, span.stop, CHUNK_BYTES, limits.max_line):
        scan.feed(chunk)
    return scan.finish()


def _quiet_point(stream: IO[bytes], offset: int, matcher: LineMatcher, limit: int | None = None) -> int:
    """The first start of a line from `offset` on that no block reaches. Neighbouring ranges meet there."""
    margin = blocks.REACH + 200
    window = margin * 4
    while offset > 0:
        if limit is not None and offset >= limit:
            return offset
        base = max(0, offset - margin)
        stream.seek(base)
        data = stream.read(window)
        # Colour can hide an anchor from this search, but then it does not move the block's reach either.
        anchors = matcher.has_block_anchor(data)
        position = data.find(b"\n", offset - base - 1) + 1
        for end in anchors:
            if position and position - margin <= end <= position + 100:
                position = data.find(b"\n", end + margin) + 1
        if position and (position + 100 < len(data) or len(data) < window):
            return base + position
        if len(data) < window:
            return base + len(data)
        offset, window = max(offset + 1, base + len(data) - 2 * margin), min(window * 4, 1 << 20)
    return 0
