"""Each distinct error once, with its frames and the ranks that had it."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from itertools import islice

from msgspec.structs import replace

from ddpmortem.brief import tracebacks
from ddpmortem.brief.citing import LINE_CHARS, Citer
from ddpmortem.brief.line_counts import key_of
from ddpmortem.brief.pieces import Entry, Piece, in_turns
from ddpmortem.diagnose.state.code.user_code import is_launcher
from ddpmortem.diagnose.state.ends.errors import ErrorEvent
from ddpmortem.diagnose.state.job_state import JobState
from ddpmortem.facts.events import Line
from ddpmortem.facts.phrases import counted, ranks_phrase
from ddpmortem.facts.sources import Span
from ddpmortem.ingest.formats.remarks import message_of
from ddpmortem.ingest.lines.kinds import without_digits

_MOST = 30
_IN_FULL = 4
_MESSAGE_CHARS = 1200


class Errors:
    def __init__(self, state: JobState, citer: Citer) -> None:
        self._state, self._citer = state, citer
        self.told: set[object] = set()
        """The kinds of line that stand here, and so need no room elsewhere."""
        self.groups = _grouped(state)
        graded = [list(self._graded(number, group)) for number, group in enumerate(self.groups[:_MOST])]
        self.pieces = [
            piece
            for grade in range(tracebacks.REST + 3)
            for piece in in_turns([piece for own, piece in lines if own == grade] for lines in graded)
        ]
        if len(self.groups) > _MOST:
            self.pieces.insert(_MOST, Piece(Entry(f"{counted(len(self.groups) - _MOST, 'more error')} left out.")))

    def _graded(self, number: int, group: list[ErrorEvent]) -> Iterator[tuple[int, Piece]]:
        error, entry = group[0], Entry(self._caption(group))
        section, event = error.seen.section, error.seen.event
        if error.raised is None:
            self.told.add(key_of(event.text))
            yield 0, Piece(entry, self._citer.line(section, self._uncut(error), chars=_MESSAGE_CHARS))
        else:
            lines = tracebacks.lines_of(error.seen, self._state.attempt.reader)
            is_launchers = is_launcher(error.frames)
            self.told.update(key_of(line.text) for line in lines)
            delay = 2 if is_launchers else int(number >= _IN_FULL or error.survived)
            ends = {link.offset for link in error.raised.links}
            # Innermost first, as those frames are the last that may go.
            for grade, line in sorted(tracebacks.graded(lines, error.raised), key=lambda pair: -pair[1].offset):
                if is_launchers and grade > tracebacks.MESSAGE:
                    continue
                is_end = line.offset in ends
                shown, chars = (line, _MESSAGE_CHARS) if is_end else (replace(line, head=""), 2 * LINE_CHARS)
                cited = self._citer.line(section, shown, chars=chars)
                yield 0 if is_end else max(grade, 1) + delay, Piece(entry, cited)
        # Ranks may give one error with other sizes, peers or numbers.
        first = message_of(event.text)
        for other in [other for other in group[-1:] if message_of(other.seen.event.text) != first]:
            yield 2, Piece(entry, self._citer.line(other.seen.section, other.seen.event, "another", 2 * LINE_CHARS))

    def _uncut(self, error: ErrorEvent) -> Line:
        """The scan keeps only the start of a long line."""
        section, event = error.seen.section, error.seen.event
        span = Span(event.offset, min(section.stop, event.offset + 8 * _MESSAGE_CHARS))
        lines = islice(self._state.attempt.reader.lines(section.log.source, span), 4)
        return next((line for line in lines if line.offset == event.offset and event.text in line.text), event)

    def _caption(self, group: list[ErrorEvent]) -> str:
        ranks = sorted({error.rank for error in group if error.rank is not None})
        count = sum(error.seen.event.count for error in group)
        who = ranks_phrase(ranks, capital=True) if ranks else "No rank named"
        fate = "; the process survived it" if all(error.survived for error in group) else ""
        return f"{who} ({counted(count, 'time')}){fate}:"


def _grouped(state: JobState) -> list[list[ErrorEvent]]:
    """Fatal ones first, a rank's own before those that follow from another's."""
    fatal = set(state.fatal)
    minor = (error for error in state.minor if error.raised or (error.survived and error.role == "cause"))
    groups: dict[tuple[object, ...], list[ErrorEvent]] = defaultdict(list)
    keys: dict[bytes, object] = {}
    for error in dict.fromkeys([*state.ranked_errors, *state.fatal, *minor]):
        shape = without_digits(error.seen.event.text[:400])
        if shape not in keys:
            keys[shape] = key_of(error.seen.event.text)
        links = error.raised.links if error.raised else ()
        places = tuple((link.type, *((f.line, f.function) for f in link.frames[-1:])) for link in links)
        groups[error in fatal, keys[shape], places, error.location if links else None].append(error)
    # Torn copies of one traceback differ in their frames alone, and must not crowd out other errors.
    turns = Counter[object]()
    ordered = []
    for key, group in groups.items():
        ordered.append((turns[key[1]] > 1, group))
        turns[key[1]] += 1
    return [group for _, group in sorted(ordered, key=lambda pair: pair[0])]
