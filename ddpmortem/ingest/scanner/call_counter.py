"""Counts and hashes NCCL's COLL lines a chunk at a time. A log may hold millions, so none is looked at alone.

Training repeats its calls. Less its `opCount` and its buffers a line is one of few, and each of those is parsed once.
"""

import random

import numpy as np
from numpy.typing import NDArray

from ddpmortem.facts.digests import CODE_BYTES, CallLog
from ddpmortem.ingest.formats.collectives import coll_lines
from ddpmortem.ingest.formats.collectives.coll_lines import Process

_Numbers = NDArray[np.int64]
_Rows = NDArray[np.uint8]
_HEAD, _TAIL = 64, 80
"""The bytes that can hold a line's writer and operation, and its arguments and communicator."""
_LONGEST_MIDDLE = 140
_OPENING = np.frombuffer(coll_lines.ANCHOR.encode(), np.uint64, count=1)
_BEFORE, _BEHIND = bytes(_HEAD), bytes(_TAIL)
_FACTORS = np.frombuffer(random.Random(0).randbytes(2 * (_HEAD + _TAIL)), np.uint64)
_CODE_BITS = 8 * CODE_BYTES
_NO_CALL = -1
_MOST_KNOWN = 1 << 15
_MOST_UNSETTLED = 1 << 20


class CallCounter(dict[bytes, int]):
    """Fills call logs. It maps a line's two ends to its process's number and its call's code, in one integer."""

    def __init__(self, call_logs: dict[Process, CallLog]) -> None:
        self._call_logs = call_logs
        self._numbers: dict[Process, int] = {}
        self._unopened: dict[Process, bytes] = {}
        self._calls: list[_Numbers] = []
        self._unsettled = 0

    def add(self, chunk: bytes, offset: int) -> None:
        anchors, heads, tails = _lines_in(chunk)
        firsts, equal_first = _distinct(heads, tails)
        distinct: list[bytes] = np.hstack((heads[firsts], tails[firsts])).view(f"V{_HEAD + _TAIL}").ravel().tolist()
        calls = np.empty(len(anchors), np.int64)
        calls[firsts] = list(map(self.__getitem__, distinct))
        calls = calls[equal_first]
        self._calls.append(calls[calls != _NO_CALL])
        if self._unopened:
            places = dict(zip(distinct, anchors[firsts].tolist(), strict=True))
            for process, first in self._unopened.items():
                self._call_logs[process] = coll_lines.open_call_log(chunk, offset, process[0], places[first])
            self._unopened.clear()
        self._unsettled += len(calls)
        if self._unsettled > _MOST_UNSETTLED or len(self) > _MOST_KNOWN:
            self.settle()

    def __missing__(self, ends: bytes) -> int:
        call = _NO_CALL
        if (parsed := coll_lines.parse_ends(ends, _HEAD)) is not None:
            process, code = parsed
            if process not in self._call_logs:
                self._unopened.setdefault(process, ends)
            if code is not None:
                call = self._numbers.setdefault(process, len(self._numbers)) << _CODE_BITS | code
        self[ends] = call
        return call

    def settle(self) -> None:
        """Brings the call logs up to date."""
        if self._numbers:
            calls = np.concatenate(self._calls)
            owners = (calls >> _CODE_BITS).astype(np.min_scalar_type(len(self._numbers)))  # narrow ones sort faster
            codes = calls.astype(f">u{CODE_BYTES}")[owners.argsort(kind="stable")]
            start = 0
            for process, stop in zip(self._numbers, np.bincount(owners).cumsum().tolist(), strict=True):
                self._call_logs[process].add(codes[start:stop].tobytes())
                start = stop
        self._numbers.clear()
        self._calls.clear()
        self.clear()
        self._unsettled = 0


def _lines_in(chunk: bytes) -> tuple[_Numbers, _Rows, _Rows]:
    """Where each anchor starts, the bytes before it, and those from the next `count` on."""
    text = b"".join((_BEFORE, chunk, _BEHIND))
    letters = np.frombuffer(text, np.uint8, len(text) - _TAIL)
    # The "ou" that follows that of "opCount" is that of "count", unless another line cuts in.
    marks = ((letters[:-1] == ord("o")) & (letters[1:] == ord("u"))).nonzero()[0]
    anchors, tails = marks[:-1] - len(": opC"), marks[1:] - len("c")
    is_line = _windows(text, anchors, _OPENING.itemsize).view(np.uint64).ravel() == _OPENING
    is_line &= tails - anchors <= _LONGEST_MIDDLE
    anchors, tails = anchors[is_line], tails[is_line]
    return anchors - len(_BEFORE), _from_pid(_windows(text, anchors - _HEAD, _HEAD)), _windows(text, tails, _TAIL)


def _windows(text: bytes, starts: _Numbers, size: int) -> _Rows:
    """A row of `size` bytes from each start."""
    everywhere = np.ndarray(len(text) - size + 1, f"V{size}", text, strides=(1,))
    rows: _Rows = everywhere[starts].view(np.uint8)
    return rows.reshape(-1, size)


def _from_pid(heads: _Rows) -> _Rows:
    """Zeroes what precedes `:pid:tid`, such as a time, which would make each line unlike all others."""
    colons = np.packbits(heads == ord(":")).view(">u8").astype(np.uint64)  # a bit for each byte, the last one lowest
    colons &= colons - 1  # less the lowest, which is the tid's
    from_lowest = colons ^ (colons - 1)
    heads *= np.unpackbits(from_lowest.astype(">u8").view(np.uint8)).reshape(heads.shape)
    return heads


def _distinct(heads: _Rows, tails: _Rows) -> tuple[_Numbers, _Numbers]:
    """The first line of each kind, in their order, and for every line the first that equals it."""
    # Words of 32 bits, since differences in the top bytes of two wider ones would often cancel out.
    hashes = np.einsum("ij,j", heads.view(np.uint32), _FACTORS[: _HEAD // 4])
    hashes += np.einsum("ij,j", tails.view(np.uint32), _FACTORS[_HEAD // 4 :])
    _, firsts, kinds = np.unique(hashes, return_index=True, return_inverse=True)
    return np.sort(firsts), firsts[kinds]
