"""Tells the user's own frames from those of libraries, and finds their source lines."""

from collections.abc import Sequence
from functools import cached_property, lru_cache
from itertools import islice
from pathlib import Path

from msgspec.structs import replace

from ddpmortem.facts.claims import Frame
from ddpmortem.facts.lazy_regex import lazy_regex
from ddpmortem.facts.phrases import place

_LIBRARY = lazy_regex(
    r"(?i)(?:site|dist)-packages/|(?:^|/)lib(?:64)?/python\d|^python\d[\d.]*/|/python\d+/lib/|/(?:envs/[^/]+"
    r"|\w*conda\d?)/lib/"
    r"|^<(?!ipython|notebook|stdin)|^(?:\.\.\./)?(?:torch|multiprocessing|concurrent|asyncio|importlib"
    r"|transformers|deepspeed|accelerate)/"
    r"|^(?:threading|runpy|queue|selectors|socket|subprocess|contextlib)\.py$|\.(?:pyx|pxi|so|cpp|c|h)$|\.egg/"
    r"|/bin/(?:torchrun|accelerate|deepspeed)$|/torch/(?:nn|distributed|autograd|utils|cuda|optim|_\w+"
    r"|multiprocessing)[/.]"
    r"|/transformers/(?:models/\w+/modeling_\w+|modeling_utils|trainer)\.py$|/ddpmortem/record/"
    # A checkout that is installed with `pip install -e`. Those in which people write their jobs are left out.
    r"|/(transformers|accelerate|peft|diffusers)[\w.-]*/src/\1/|/deepspeed(?:-[\w.]+)?/deepspeed/"
)
_LAUNCHER = lazy_regex(
    r"torch/distributed/(?:run|launch|launcher/api|elastic/agent/\S+)\.py|/bin/(?:torchrun|accelerate|deepspeed)$"
    r"|accelerate/commands/|deepspeed/launcher/|Scripts/(?:torchrun|accelerate)"
)
_SOURCE_FILES = 20_000
_LARGEST_SOURCE = 4 << 20


def _portable(file: str) -> str:
    return file.replace("\\", "/")


def file_name(path: str) -> str:
    return _portable(path).rpartition("/")[2]


def place_of(frame: Frame) -> str:
    return place(file_name(frame.file), frame.line)


@lru_cache(maxsize=1024)
def is_library(frame: Frame) -> bool:
    return _LIBRARY.search(_portable(frame.file)) is not None


def is_launcher(frames: Sequence[Frame]) -> bool:
    """Whether the stack is a launcher's own, rather than a rank's."""
    return any(_LAUNCHER.search(_portable(frame.file)) for frame in frames) and all(map(is_library, frames))


def starts_in_ray(frames: Sequence[Frame]) -> bool:
    return bool(frames) and "/ray/_" in _portable(frames[0].file)


def innermost_user_frame(frames: Sequence[Frame]) -> Frame | None:
    return next((frame for frame in reversed(frames) if frame.line and not is_library(frame)), None)


class SourceTree:
    """The folders and files given with `--source`."""

    def __init__(self, paths: Sequence[str]) -> None:
        self._roots = [Path(path) for path in paths]

    @cached_property
    def _by_name(self) -> dict[str, list[tuple[Path, Path]]]:
        found: dict[str, list[tuple[Path, Path]]] = {}
        for root in self._roots:
            files = root.rglob("*.py") if root.is_dir() else iter([root])
            for path in sorted(islice((p for p in files if "site-packages" not in p.parts), _SOURCE_FILES)):
                found.setdefault(path.name, []).append((root, path))
        return found

    def find(self, file: str) -> tuple[Path, Path] | None:
        """The root and the file whose path ends most like the logged one, unless two do equally."""
        parts = _portable(file).split("/")[::-1]

        def shared(candidate: tuple[Path, Path]) -> tuple[int, bool]:
            root, path = candidate
            own = path.relative_to(root).parts[::-1] or (path.name,)
            count = next(
                (n for n, (a, b) in enumerate(zip(own, parts, strict=False)) if a != b), min(len(own), len(parts))
            )
            return count, count == len(own)

        ranked = sorted(self._by_name.get(parts[0], ()), key=shared, reverse=True)
        return ranked[0] if ranked and (len(ranked) == 1 or shared(ranked[0]) > shared(ranked[1])) else None

    def with_code(self, frame: Frame) -> Frame:
        if frame.code or not frame.line or is_library(frame) or not (found := self.find(frame.file)):
            return frame
        lines = read_source(found[1])
        return replace(frame, code=lines[frame.line - 1].strip()[:300]) if frame.line <= len(lines) else frame


def read_source(path: Path) -> list[str]:
    """Its lines, or none if it is too large or cannot be read."""
    try:
        is_plain = path.is_file() and path.stat().st_size <= _LARGEST_SOURCE
        return path.read_text(encoding="utf-8-sig", errors="replace").split("\n") if is_plain else []
    except OSError:
        return []
