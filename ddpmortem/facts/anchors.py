"""Finds many literals at once: with Hyperscan where it is installed, else more slowly with the same hits."""

import threading
from collections.abc import Collection, Sequence
from typing import Any

try:
    import hyperscan
except ImportError:
    hyperscan = None  # type: ignore[assignment]


def _on_match(index: int, _start: int, end: int, _flags: int, found: list[tuple[int, int]]) -> None:
    found.append((end, index))


class Anchors:
    def __init__(self, literals: Sequence[str], once: Collection[str] = (), accelerated: bool = True) -> None:
        """A literal in `once` is reported only at its first place in each buffer."""
        self._literals = [literal.encode() for literal in literals]
        self._once = {index for index, literal in enumerate(literals) if literal in once}
        self._database: Any = None
        self._scratches = threading.local()
        if accelerated and hyperscan is not None:
            self._database = hyperscan.Database()
            self._database.compile(
                expressions=self._literals,
                ids=list(range(len(literals))),
                flags=[hyperscan.HS_FLAG_SINGLEMATCH * (index in self._once) for index in range(len(literals))],
                literal=True,
            )

    def find(self, data: bytes) -> list[tuple[int, int]]:
        """The end offset and the index of every occurrence, in order."""
        if self._database is None:
            return self._find_slowly(data)
        if not hasattr(self._scratches, "own"):  # a scratch space serves one thread at a time
            self._scratches.own = hyperscan.Scratch(self._database)
        found: list[tuple[int, int]] = []
        if data:
            self._database.scan(data, _on_match, context=found, scratch=self._scratches.own)
        found.sort()
        return found

    def _find_slowly(self, data: bytes) -> list[tuple[int, int]]:
        found = []
        for index, literal in enumerate(self._literals):
            start = data.find(literal)
            while start >= 0:
                found.append((start + len(literal), index))
                start = -1 if index in self._once else data.find(literal, start + 1)
        return sorted(found)
