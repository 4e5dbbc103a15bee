"""A first look at a local file. For nearly all of a large job's files it is the only one."""

import os
from collections.abc import Callable, Iterable, Sequence

from msgspec import Struct

from ddpmortem.inputs.compression import detect_codec
from ddpmortem.inputs.contents.archives import detect_archive
from ddpmortem.inputs.contents.own_reports import is_own_report
from ddpmortem.inputs.contents.sniff import HEAD_SIZE, is_plain_text
from ddpmortem.inputs.opener import READ_FLAGS
from ddpmortem.inputs.problems import reason
from ddpmortem.inputs.wrappers.pytest_reports import TAIL_SIZE, may_be_pytest
from ddpmortem.inputs.wrappers.shippers import learn_prefix

_ONE_READ = 1 << 16
"""Up to this size, reading all costs less than reading the head and the tail."""


class QuickCheck(Struct, gc=False):
    device: int = 0
    inode: int = 0
    size: int = 0
    modified: float = 0
    start: bytes | None = None
    """For a closer look. None for a plain log, in which that would find nothing."""
    problem: str | None = None


QuickChecks = Callable[[Sequence[str]], Iterable[QuickCheck]]
"""That of each path, which it may make in several processes."""


def quick_checks(paths: Sequence[str]) -> Iterable[QuickCheck]:
    return map(quick_check, paths)


def quick_check(path: str) -> QuickCheck:
    return checked_with_bytes(path)[0]


def checked_with_bytes(path: str) -> tuple[QuickCheck, bytes]:
    """Also what was read from the file's start, which is all of a small one."""
    try:
        descriptor = os.open(path, READ_FLAGS)
        try:
            status = os.fstat(descriptor)
            data = os.read(descriptor, status.st_size if status.st_size <= _ONE_READ else HEAD_SIZE)
            start = data[:HEAD_SIZE]
            is_plain = _starts_plainly(start) and not _needs_rewriting(data, descriptor, status.st_size)
        finally:
            os.close(descriptor)
    except OSError as error:
        return QuickCheck(problem=f"unreadable: {reason(error)}"), b""
    return QuickCheck(status.st_dev, status.st_ino, status.st_size, status.st_mtime, None if is_plain else start), data


def _starts_plainly(start: bytes) -> bool:
    return is_plain_text(start) and not (detect_codec(start) or detect_archive(start) or is_own_report(start))


def _needs_rewriting(data: bytes, descriptor: int, size: int) -> bool:
    if len(data) == size:
        start, tail = data[:HEAD_SIZE], data[-TAIL_SIZE:] if size > HEAD_SIZE else b""
        return may_be_pytest(data, b"") or learn_prefix(start, tail) is not None
    try:
        os.lseek(descriptor, max(0, size - TAIL_SIZE), os.SEEK_SET)
        tail = os.read(descriptor, TAIL_SIZE)
    except OSError:
        return True  # so that it gets the closer look, which reads what it can
    return may_be_pytest(data, tail) or learn_prefix(data, tail) is not None
