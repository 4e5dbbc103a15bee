"""Walks local folders without blocking, looping, or reading a file twice."""

import errno
import os
import stat
from collections import Counter, deque
from dataclasses import dataclass, field
from operator import attrgetter
from pathlib import Path

from ddpmortem.facts.sources import Source
from ddpmortem.inputs import names
from ddpmortem.inputs.contents.classify import Classifier
from ddpmortem.inputs.contents.quick_check import QuickCheck, QuickChecks, quick_check
from ddpmortem.inputs.problems import reason, skipped

# A folder with this many files and none worth opening is listed as one entry.
_CROWD = 100
# After this many such folders that are named alike, the rest of them are taken for a data set too.
_CROWDS_TO_SAMPLE = 20
_LOOP = "skipped: a symbolic link loop"
_NOT_A_FILE = "skipped: a pipe, socket or device"


@dataclass
class _Ahead:
    """The names and paths still to visit."""

    folders: list[tuple[str, str]] = field(default_factory=list)
    files: list[tuple[str, str]] = field(default_factory=list)
    links: deque[tuple[str, str]] = field(default_factory=deque)
    """They wait until the end, so that a file goes by its real name and not by `latest`."""


class Walker:
    def __init__(self, classifier: Classifier, checks: QuickChecks) -> None:
        self._classifier = classifier
        self._checks = checks
        self._seen: dict[tuple[int, int], str] = {}
        self._crowds: Counter[tuple[str, str]] = Counter()
        self._entered: set[tuple[str, str]] = set()

    def file(self, name: str, path: str, *, explicit: bool = False) -> list[Source]:
        return self._file(name, path, quick_check(path), explicit)

    def _file(self, name: str, path: str, seen: QuickCheck, explicit: bool = False) -> list[Source]:
        if seen.problem:
            return [skipped(name, path, seen.problem)]
        if (first := self._seen_as(seen.device, seen.inode, name)) is not None:
            # The same path typed twice is no second file.
            return [] if first == name else [skipped(name, path, f"skipped: the same file as {first}")]
        file = Source(name=name, path=path, kind="text", size=seen.size, modified=seen.modified)
        if seen.start is None and not names.doubt(name.rpartition("/")[2]):
            return [file]
        return self._classifier.classify(file, start=seen.start, explicit=explicit)

    def tree(self, prefix: str, root: str) -> list[Source]:
        """Every file under `root`, named `prefix` plus its relative path."""
        ahead = _Ahead()
        sources = self._folder(prefix, root, ahead, is_root=True)
        while ahead.folders or ahead.files or ahead.links:
            if ahead.folders:
                sources += self._folder(*ahead.folders.pop(), ahead, is_root=False)
            elif ahead.files:
                checks = self._checks([path for _, path in ahead.files])
                for (name, path), seen in zip(ahead.files, checks, strict=True):
                    sources += self._file(name, path, seen)
                ahead.files.clear()
            else:
                sources += self._link(*ahead.links.popleft(), ahead.folders)
        return sources

    def _folder(self, prefix: str, path: str, ahead: _Ahead, *, is_root: bool) -> list[Source]:
        name = prefix.rstrip("/") or "."
        parent, _, base = name.rpartition("/")
        family = (parent, names.shape(base))
        if self._crowds[family] >= _CROWDS_TO_SAMPLE and family not in self._entered:
            return [skipped(name, path, "skipped: named like the folders of data beside it")]
        try:
            status = os.stat(path)
            if (first := self._seen_as(status.st_dev, status.st_ino, name)) is not None:
                return [] if first == name else [skipped(name, path, f"skipped: the same folder as {first}")]
            with os.scandir(path) as listing:
                entries = sorted(listing, key=attrgetter("name"))
        except OSError as error:
            return [skipped(name, path, f"unreadable: {reason(error)}")]
        if not is_root and any(entry.name in ("pyvenv.cfg", "conda-meta") for entry in entries):
            return [skipped(name, path, names.ENVIRONMENT)]
        problems = [names.file_problem(entry.name) for entry in entries]
        if not is_root and len(entries) >= _CROWD and all(problems) and not any(map(_is_folder, entries)):
            self._crowds[family] += 1
            return [skipped(name, path, f"{problems[0]} ({len(entries)} files)")]
        self._entered.add(family)
        sources = []
        inner = []
        for entry, problem in zip(entries, problems, strict=True):
            name = prefix + names.printable(entry.name)
            if _is_folder(entry):
                problem = names.folder_problem(entry.name)
            if problem:
                sources.append(skipped(name, entry.path, problem))
            elif entry.is_symlink():
                ahead.links.append((name, entry.path))
            elif entry.is_file():
                ahead.files.append((name, entry.path))
            elif entry.is_dir():
                inner.append((name + "/", entry.path))
            else:
                sources.append(skipped(name, entry.path, _NOT_A_FILE))
        ahead.folders += reversed(inner)
        return sources

    def _link(self, name: str, path: str, folders: list[tuple[str, str]]) -> list[Source]:
        try:
            mode = os.stat(path).st_mode
        except OSError as error:
            problem = {errno.ELOOP: _LOOP, errno.ENOENT: "unreadable: a symbolic link to nothing"}.get(error.errno or 0)
            return [skipped(name, path, problem or f"unreadable: {reason(error)}")]
        if stat.S_ISREG(mode):
            return self.file(name, path)
        if not stat.S_ISDIR(mode):
            return [skipped(name, path, _NOT_A_FILE)]
        if Path(path).parent.resolve().is_relative_to(Path(path).resolve()):
            return [skipped(name, path, _LOOP)]
        folders.append((name + "/", path))
        return []

    def _seen_as(self, device: int, inode: int, name: str) -> str | None:
        if not inode:  # Some network file systems number nothing.
            return None
        identity = (device, inode)
        first = self._seen.get(identity)
        self._seen.setdefault(identity, name)
        return first


def _is_folder(entry: os.DirEntry[str]) -> bool:
    try:
        return entry.is_dir()
    except OSError:
        return False
