"""Finds every file that the user means, and says of each what it is or why it is not read."""

import os
import stat
import sys
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import IO

from msgspec.structs import replace

from ddpmortem.errors import InputError
from ddpmortem.facts.sources import Kind, Source
from ddpmortem.inputs import names, remote
from ddpmortem.inputs.contents.classify import Classifier
from ddpmortem.inputs.contents.metric_files import without_copies
from ddpmortem.inputs.contents.quick_check import QuickChecks, quick_checks
from ddpmortem.inputs.contents.sniff import BINARY, JSON_DOCUMENT, NUL_ONLY, PICKLE
from ddpmortem.inputs.jobs import github
from ddpmortem.inputs.jobs.rotation import join_rotated
from ddpmortem.inputs.jobs.wandb import console_once
from ddpmortem.inputs.limits import Limits
from ddpmortem.inputs.problems import Problems, is_our_cut, reason, set_aside, skipped
from ddpmortem.inputs.spool import write_spool
from ddpmortem.inputs.walk import Walker

_REMOTE_THREADS = 16
# A dump or trace that is truncated to fewer bytes than this cannot be recognized by its content.
_STUB_SIZE = 16


def discover(paths: Sequence[str], spool: Path, limits: Limits, checks: QuickChecks = quick_checks) -> list[Source]:
    """Every file under `paths`: in their order, then in natural order, with rotated files oldest first.

    `spool` is a private folder for copies of what cannot be read in place. The caller removes it.
    """
    finder = _Finder(spool, limits, checks, several=len(paths) > 1)
    sources: list[Source] = []
    for typed in dict.fromkeys(paths):
        sources += sorted(finder.find(typed), key=lambda source: (names.natural_key(source.name), source.name))
    sources = _set_aside_doubtful(console_once(without_copies(_with_broken_dumps(sources))), finder.classifier.doubts)
    return github.without_repeats(join_rotated(_with_unique_names(sources), limits))


class _Finder:
    def __init__(self, spool: Path, limits: Limits, checks: QuickChecks, *, several: bool) -> None:
        self.classifier = Classifier(spool, limits)
        self._walker = Walker(self.classifier, checks)
        self._spool, self._limits, self._several = spool, limits, several

    def find(self, typed: str) -> list[Source]:
        if typed == "-":
            if sys.stdin is None:
                raise InputError("-: standard input is closed")
            return self._copy("-", sys.stdin.buffer)
        if remote.is_url(typed):
            shown = remote.without_secrets(typed)
            try:
                return self._remote(typed, shown)
            except InputError:
                raise
            except FileNotFoundError:
                raise InputError(f"{shown}: no such file or folder") from None
            except Exception as error:  # Each remote file system has errors of its own.
                raise InputError(f"{shown}: {reason(error)}") from error
        return self._local(typed)

    def _local(self, typed: str) -> list[Source]:
        shown = names.printable(typed).replace(os.sep, "/")
        try:
            mode = os.stat(typed).st_mode
        except (FileNotFoundError, NotADirectoryError, ValueError):
            raise InputError(f"{shown}: no such file or folder") from None
        except OSError as error:
            return [skipped(self._file_name(shown), typed, f"unreadable: {reason(error)}")]
        # Absolute, because a worker need not share our working directory.
        path = os.path.join(os.getcwd(), typed)
        if stat.S_ISDIR(mode):
            return self._walker.tree(self._prefix(shown), path)
        name = self._file_name(shown)
        if stat.S_ISREG(mode):
            # The real path, because /dev/stdin and /dev/fd/3 mean something else in another process.
            return self._walker.file(name, os.path.realpath(path), explicit=True)
        if not stat.S_ISFIFO(mode):
            return [skipped(name, path, "skipped: a socket or device")]
        try:
            with open(path, "rb") as pipe:
                return self._copy(name, pipe)
        except OSError as error:
            return [skipped(name, path, f"unreadable: {reason(error)}")]

    def _remote(self, url: str, shown: str) -> list[Source]:
        from concurrent.futures import ThreadPoolExecutor

        if remote.is_download(url):
            with remote.open_url(url) as download:
                return self._copy(self._file_name(shown), download)
        prefix = self._prefix(shown)

        def classify(file: remote.RemoteFile) -> list[Source]:
            name = prefix + file.relative if file.relative else self._file_name(shown)
            if folder := names.pruned_folder(file.relative):
                return [skipped(prefix + folder[0], url, folder[1])]
            if problem := names.file_problem(file.relative.rpartition("/")[2]):
                return [skipped(name, file.url, problem)]
            source = Source(name=name, path=file.url, kind="text", size=file.size, modified=file.modified)
            return self.classifier.classify(source, start=None if file.size else b"", explicit=not file.relative)

        # Each look at a file's head is a round trip.
        with ThreadPoolExecutor(_REMOTE_THREADS) as pool:
            return list(dict.fromkeys(source for found in pool.map(classify, remote.list_url(url)) for source in found))

    def _copy(self, name: str, stream: IO[bytes]) -> list[Source]:
        problems = Problems()
        # At a terminal, a large read would swallow the first Ctrl-D and wait for another.
        read = stream.readline if stream.isatty() else stream.read
        path, size = write_spool(self._spool, iter(partial(read, 1 << 20), b""), self._limits, problems)
        source = Source(name=name, path=path, kind="text", size=size, problem=problems.main)
        return self.classifier.classify(source, explicit=True)

    def _prefix(self, shown: str) -> str:
        return shown.rstrip("/") + "/" if self._several else ""

    def _file_name(self, shown: str) -> str:
        return shown if self._several else shown.rstrip("/").rpartition("/")[2]


def _with_broken_dumps(sources: list[Source]) -> list[Source]:
    """An empty or mangled file that is named like the dumps or traces beside it is one of them."""
    kinds: dict[str, Kind] = {names.shape(s.name): s.kind for s in sources if s.kind in ("dump", "trace")}
    if not kinds:
        return sources

    def adopt(source: Source) -> Source:
        is_stub = source.kind == "text" and source.size < _STUB_SIZE
        is_mangled = source.kind == "other" and source.problem in (BINARY, PICKLE, JSON_DOCUMENT, NUL_ONLY)
        kind = kinds.get(names.shape(source.name)) if is_stub or is_mangled else None
        if kind is None or is_our_cut(source.problem):
            return source
        return replace(source, kind=kind, problem=None if source.size else f"empty: the {kind} was never written")

    return [adopt(source) for source in sources]


def _set_aside_doubtful(sources: list[Source], doubts: dict[str, str]) -> list[Source]:
    """Notes and tables that quote an error must raise no alarm, unless they are all that there is."""
    if not doubts or not any(
        source.kind != "other" and source.size and source.name not in doubts for source in sources
    ):
        return sources
    return set_aside(sources, {name: f"{doubt}; name the file to read it" for name, doubt in doubts.items()})


def _with_unique_names(sources: list[Source]) -> list[Source]:
    """An archive can hold one name twice, and evidence must point at one file."""
    copies: dict[str, int] = {}
    unique = []
    for source in sources:
        name = source.name
        while name in copies:
            copies[source.name] += 1
            name = f"{source.name} ({copies[source.name]})"
        copies[name] = 1
        unique.append(source if name == source.name else replace(source, name=name, stream=name))
    return unique
