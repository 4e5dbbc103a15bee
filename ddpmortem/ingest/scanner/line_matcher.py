"""All that a scan looks for, and what to try on a line that holds some of it."""

from functools import lru_cache

from msgspec import Struct

from ddpmortem.facts.anchors import Anchors
from ddpmortem.facts.events import Fact, Line, Matched, Note, Setting
from ddpmortem.facts.matching import in_context, match_line
from ddpmortem.facts.signatures import Hit, ScanSpec, SignatureSpec
from ddpmortem.ingest.formats import announcements, launchers, pytest_output
from ddpmortem.ingest.formats.collectives import c10d, coll_lines, nccl, ras
from ddpmortem.ingest.formats.displayed.passages import FENCE
from ddpmortem.ingest.formats.displayed.prose import tone_of
from ddpmortem.ingest.formats.line_parser import LineParser
from ddpmortem.ingest.formats.tools import kernel, kubectl, nvidia_smi, sacct
from ddpmortem.ingest.formats.training import progress
from ddpmortem.ingest.lines.prefixes import clean
from ddpmortem.ingest.lines.split_cache import shape_of
from ddpmortem.ingest.scanner import blocks

KEPT_CHARS = 400
_OF_CHUNKS = (coll_lines.ANCHOR, FENCE)
"""Of these it matters only whether a chunk holds them."""
COLL_ANCHOR, FENCE_ANCHOR = range(len(_OF_CHUNKS))
_SETTING_PARSERS = (nccl.setting, announcements.version)


class Plan(Struct, frozen=True):
    """What to try on a line with a given set of anchors."""

    parsers: tuple[LineParser, ...]
    signatures: tuple[int, ...]
    opens_block: bool
    may_be_note: bool
    """Whether it can state a setting or be harmless, and says nothing of its own process."""
    reads_digits: bool
    """Whether its signatures can tell apart two lines that differ only in their digits."""


class LineMatcher:
    """Every anchor of the built-in rules and of the catalog, compiled once in each process."""

    def __init__(self, spec: ScanSpec, accelerated: bool = True) -> None:
        self.signatures = spec.signatures
        self.parsers = (
            *(*c10d.PARSERS, *nccl.PARSERS, *ras.PARSERS, *launchers.PARSERS, *announcements.PARSERS),
            *pytest_output.PARSERS,
            *(*nvidia_smi.PARSERS, *sacct.PARSERS, *kubectl.PARSERS),
            *(progress.saved, progress.bad_loss_parser(spec.step_pattern)),
        )
        self._users: dict[str, tuple[list[int], list[int]]] = {a: ([], []) for a in (*_OF_CHUNKS, *blocks.ANCHORS)}
        self._block_anchors = range(len(_OF_CHUNKS), len(self._users))
        for position, users in enumerate(([r.anchors for r in self.parsers], [s.anchors for s in spec.signatures])):
            for index, anchors in enumerate(users):
                for anchor in anchors:
                    self._users.setdefault(anchor, ([], []))[position].append(index)
        self._literals = list(self._users)
        self.anchors = Anchors(self._literals, once=_OF_CHUNKS, accelerated=accelerated)
        self.plan = lru_cache(maxsize=4096)(self._plan)
        self.note_at = lru_cache(maxsize=256)(self._note_at)
        self._notes = lru_cache(maxsize=1024)(self._common_note)
        self._matched_shape = lru_cache(maxsize=256)(lambda indexes, shape: self._matched(indexes, shape.decode()))
        self._hits = lru_cache(maxsize=256)(self._hits_in)

    def _plan(self, anchors: tuple[int, ...]) -> Plan:
        users = [self._users[self._literals[anchor]] for anchor in anchors]
        candidates = tuple(sorted({index for _, signatures in users for index in signatures}))
        parsers = tuple(self.parsers[index] for index in sorted({index for indexes, _ in users for index in indexes}))
        opens_block = any(anchor in self._block_anchors for anchor in anchors)
        is_harmless = any(self.signatures[index].role == "harmless" for index in candidates)
        return Plan(
            parsers,
            candidates,
            opens_block,
            not opens_block
            and all(parser in _SETTING_PARSERS for parser in parsers)
            and (bool(parsers) or is_harmless),
            any(_reads_digits(self.signatures[index]) for index in candidates),
        )

    def matched(self, plan: Plan, text: str) -> Matched | None:
        """The plan's signatures in a line outside any traceback, unless they are only quoted."""
        if plan.reads_digits:
            return self._matched(plan.signatures, text)
        return self._matched_shape(plan.signatures, shape_of(text))

    def _matched(self, candidates: tuple[int, ...], text: str) -> Matched | None:
        hits = in_context(self.signatures, match_line(self.signatures, candidates, text), text)
        if not hits or (tone := tone_of(text, hits[0].column)) == "quoted":
            return None
        return Matched(tuple(hits), tone == "hedged", launchers.is_last_words(text), kernel.is_kernel_message(text))

    def _note_at(self, offset: int, message: bytes) -> Note | None:
        """Files of like ranks have it at the same offset, and then share one."""
        found = self._notes(message)
        return found and (offset, *found)

    def _common_note(self, message: bytes) -> tuple[str, Fact] | None:
        """The text and fact of an NCCL INFO line that states a setting or is harmless."""
        if not message or b"comm 0x" in message:
            return None
        text = "NCCL INFO " + clean(message)[:KEPT_CHARS]
        plan = self.plan_for(text)
        facts = [fact for parser in plan.parsers if (fact := parser.parse(text))]
        if facts:
            return (text, facts[0]) if isinstance(facts[0], Setting) else None
        hits = in_context(self.signatures, match_line(self.signatures, plan.signatures, text), text)
        return (text, Matched(tuple(hits))) if hits and self.signatures[hits[0].signature].role == "harmless" else None

    def plan_for(self, text: str) -> Plan:
        return self.plan(tuple(anchor for _, anchor in self.anchors.find(text.encode(errors="replace") + b"\n")))

    def classify(self, said: list[Line], context: str) -> tuple[tuple[Hit, ...], Line | None]:
        """Matches an exception's message line by line, then rejoined in case a terminal wrapped it."""
        found = [(hit, line) for line in said for hit in self._hits(line.text)]
        if len(said) > 1:
            seen = {hit.signature for hit, _ in found}
            for joint in (" ", ""):
                joined = self._hits(joint.join(line.text.strip() for line in said[:8]))
                found += [(Hit(hit.signature, 0, hit.values), said[0]) for hit in joined if hit.signature not in seen]
                seen.update(hit.signature for hit in joined)
        hits = in_context(self.signatures, [hit for hit, _ in found], context)
        return tuple(hits), next((line for hit, line in found if hits and hit.signature == hits[0].signature), None)

    def _hits_in(self, text: str) -> list[Hit]:
        return match_line(self.signatures, self.plan_for(text).signatures, text)

    def has_block_anchor(self, data: bytes) -> list[int]:
        return [end for end, anchor in self.anchors.find(data) if anchor in self._block_anchors]


def _reads_digits(signature: SignatureSpec) -> bool:
    has_expression = signature.regex or signature.context or signature.unless
    return bool(has_expression) or any(character.isdigit() for anchor in signature.anchors for character in anchor)
