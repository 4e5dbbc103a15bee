"""tqdm bars, and whether one counts training steps."""

from functools import lru_cache, reduce
from typing import Literal, NamedTuple

from ddpmortem.facts.lazy_regex import lazy_regex
from ddpmortem.ingest.formats.line_parser import number

Work = Literal["training", "evaluation", "other", "unnamed"]
RECENT_LINES = 4096
"""Several questions are asked of the same lines, and ranks print the same bars, so these are parsed once."""

_COUNT = lazy_regex(r"(?<![\d.])(\d{1,12})(?:/(?:(\d{1,12})|\?) \[([\d:]{4,9})<([\d:]{4,12})?|it \[([\d:]{4,9}),)")
_EVALUATION = lazy_regex(r"(?i)eval|valid|\bval\b|(?<![a-z])test|sanity|predict|inference")
_COUNTS_STEPS = lazy_regex(r"(?i)\b(?:epoch|step|iter)")
_TRAINING = lazy_regex(r"(?i)train|tun(?:e|ing)")
# A bar is named for what it does, so any other verb than one for training gives it away.
_OTHER = lazy_regex(
    r"(?i)(?<!train)(?<!tun)(?<!learn)(?<!fitt)(?<!optimiz)(?<!distill)(?<!runn)(?<!process)ing\b"
    r"|load|map\b|fetch|token|generat|shard|pars|filter|extract|pack|captur|prompt|rollout|warm-?up|preprocess"
)
_OTHER_UNIT = lazy_regex(r"(?:B|examples?|files?|\dba|rows?|docs?|shards?)/s|s/ ?(?:example|file|ba\b|shard)")


class Bar(NamedTuple):
    done: int
    total: int | None
    work: Work
    elapsed: int
    remaining: int | None
    """Both in seconds."""

    @property
    def is_full(self) -> bool:
        return self.total is not None and self.done >= self.total


@lru_cache(maxsize=RECENT_LINES)
def bar_in(text: str) -> Bar | None:
    found = _COUNT.search(text) if "<" in text or "it [" in text else None
    if found is None:
        return None
    work = _work(text[: found.start()], text[found.end() :])
    # With no total and no name, it may count anything.
    work = "other" if work == "unnamed" and not found[2] else work
    remaining = _seconds(found[4]) if found[4] else None
    return Bar(int(found[1]), number(found[2]), work, _seconds(found[3] or found[5]), remaining)


def _seconds(clock: str) -> int:
    return reduce(lambda total, part: total * 60 + int(part or 0), clock.split(":"), 0)


def _work(name: str, rate: str) -> Work:
    if _EVALUATION.search(name):
        return "evaluation"
    if _OTHER_UNIT.search(rate):
        return "other"
    if _COUNTS_STEPS.search(name):
        return "training"
    if _OTHER.search(name):
        return "other"
    return "training" if _TRAINING.search(name) else "unnamed"
