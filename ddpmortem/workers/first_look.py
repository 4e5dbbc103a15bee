"""Shares the first look at many files among processes, which also hides a network file system's latency."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from functools import partial

from ddpmortem.facts.digests import TextDigest
from ddpmortem.inputs.contents.quick_check import QuickCheck, checked_with_bytes, quick_checks
from ddpmortem.inputs.jobs.layouts import may_name_several_jobs
from ddpmortem.workers.cores import can_fork, default_workers
from ddpmortem.workers.local import OnProgress

_ScanSmall = Callable[[bytes], TextDigest]
_FILES_PER_TASK = 256
_WORTH_A_FORK = 2048


@dataclass
class FirstLook:
    """It reads a small log whole, so it scans that too, which saves opening thousands of files again."""

    scan: _ScanSmall | None
    workers: int | None
    on_progress: OnProgress
    digests: dict[str, TextDigest] = field(default_factory=dict)
    """By path."""

    def checks(self, paths: Sequence[str]) -> Iterable[QuickCheck]:
        # Only in forks: a fresh interpreter would take longer to start than this takes.
        if len(paths) >= _WORTH_A_FORK and (count := self.workers or default_workers()) > 1 and can_fork():
            return self._in_forks(paths, count)
        return quick_checks(paths)

    def _in_forks(self, paths: Sequence[str], count: int) -> Iterator[QuickCheck]:
        from ddpmortem.workers.pool import map_in_processes

        # Of several jobs only one will be analysed, and it is not chosen yet.
        look = partial(_look_at_each, scan=None if may_name_several_jobs(paths) else self.scan)
        tasks = [paths[start : start + _FILES_PER_TASK] for start in range(0, len(paths), _FILES_PER_TASK)]
        with closing(map_in_processes(look, tasks, count)) as answers:
            for done, (checks, digests) in enumerate(answers, 1):
                self.digests |= digests
                self.on_progress(done, len(tasks))
                yield from checks


def _look_at_each(paths: Sequence[str], scan: _ScanSmall | None) -> tuple[list[QuickCheck], dict[str, TextDigest]]:
    checks, digests = [], {}
    for path in paths:
        seen, data = checked_with_bytes(path)
        checks.append(seen)
        if scan is not None and seen.start is None and 0 < len(data) == seen.size:
            digests[path] = scan(data)
    return checks, digests
