"""How a file that cannot be read in full is reported."""

from msgspec.structs import replace

from ddpmortem.facts.lazy_regex import lazy_regex
from ddpmortem.facts.sources import Source
from ddpmortem.inputs import remote

# A problem that our own limits cause, unlike a fault of the file, ends with how to get around it.
_OWN_LIMIT = lazy_regex(r"; (?:raise --max-(?:unpacked|depth|line)|make room there|save it as JSON lines)")
_DAMAGE = lazy_regex(r"read in part: the (?:\w+ )?(?:data|archive|file) is (?:cut off|corrupt)")


def arrived_damaged(problem: str | None) -> bool:
    """Whether a compressed file, an archive or a download lacks its end, which its origin may still have."""
    return problem is not None and _DAMAGE.match(problem) is not None


def is_our_cut(problem: str | None) -> bool:
    """Whether a limit of ours, and not damage, left part of the input unread."""
    return problem is not None and _OWN_LIMIT.search(problem) is not None


def weightiest(*problems: str | None) -> str | None:
    """The first problem, unless a later one is a limit of ours: hitting that makes an intact file look damaged."""
    return max(filter(None, problems), key=is_our_cut) if any(problems) else None


def no_room(error: OSError) -> str:
    return f"read in part: the temporary folder cannot hold it ({reason(error)}); make room there, or set TMPDIR"


class Problems:
    """Call it with each problem of one file. It keeps the one that explains the others."""

    main: str | None = None

    def __call__(self, problem: str) -> None:
        self.main = weightiest(self.main, problem)


def skipped(name: str, path: str, problem: str) -> Source:
    return Source(name=name, path=path, kind="other", seekable=False, problem=problem)


def set_aside(sources: list[Source], problems: dict[str, str]) -> list[Source]:
    """Marks each source that is named in `problems` as skipped, for that reason."""
    return [replace(s, kind="other", problem=problems[s.name]) if s.name in problems else s for s in sources]


def reason(error: BaseException) -> str:
    """An error as a few words on one line."""
    text = getattr(error, "strerror", None) or str(error) or type(error).__name__
    return remote.without_secrets(" ".join(str(text).split()))[:200]
