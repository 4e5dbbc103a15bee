"""Lines of one kind differ only in their numbers, paths and the like. Most are counted in bulk and never parsed."""

from collections import Counter
from collections.abc import Iterator
from itertools import accumulate

from ddpmortem.facts.events import Line
from ddpmortem.facts.lazy_regex import lazy_regex
from ddpmortem.ingest.lines.prefixes import parse_line

_VARIES = lazy_regex(
    r"(?<![\w.-])(?:[\d.]+(?:s/it|it/s)|[~.]{0,2}/\S+|\w+://\S+|[A-Z]:\\\S+|[\w.-]+/\S*\.\w{1,12}\b|[\w.+-]*\d[\w.+-]*|[0-9a-f]{8,}\b)"
    r"|\b(?:Mon|Tue|Wed|Thu|Fri|Sat|Sun|Jan|Feb|Mar|Apr|May|Jun|Jul|Aug|Sep|Oct|Nov|Dec|[AP]M)\b|\btmp\w{8}\b"
)
_WORDS = lazy_regex(r"[^\W\d]+")
# Stacks and the launcher's summary would crowd out the rest, and the report shows what they say.
_SCAFFOLD = lazy_regex(
    r'\s*(?:File "|frame #\d|#\d+ |Traceback \(|Exception raised from |<omitting python|<NO_OTHER_FAILURES>|Failures:$'
    r"|Root Cause \(first|(?:time|host|rank|exitcode|traceback) +: |error_file: )"
)
DIGITS = b"0123456789"
_PARSED_BYTES = 2000
KIND_CHARS = 400


class Batch:
    """The lines of one chunk, and their shapes: the lines less their digits."""

    def __init__(self, offset: int, data: bytes) -> None:
        data = data.replace(b"\r", b"\n")
        self.offset, self.data = offset, data
        self.shapes = data.translate(None, DIGITS).split(b"\n")
        self.counts = Counter(self.shapes)

    def lines(self, wanted: set[bytes], *, once: bool) -> Iterator[tuple[bytes, list[Line]]]:
        """The records on each line of a wanted shape, or on the first. Shapes may be taken out meanwhile."""
        raws = self.data.split(b"\n") if wanted else []
        for index, (raw, before) in enumerate(zip(raws, accumulate(map(len, raws), initial=0), strict=False)):
            if (shape := self.shapes[index]) in wanted:
                if once:
                    wanted.remove(shape)
                yield shape, parse_line(self.offset + before + index, raw[:_PARSED_BYTES])
                if not wanted:
                    return


def without_digits(text: str) -> bytes:
    return text.encode(errors="replace").translate(None, DIGITS)


def kind_of(text: str) -> int:
    """A hash of the words that do not vary, or 0 for a line that says nothing by itself."""
    if _SCAFFOLD.match(text):
        return 0
    words = _WORDS.findall(_VARIES.sub(" ", text[:KIND_CHARS]))
    return hash(" ".join(words[:24])) if words else 0
