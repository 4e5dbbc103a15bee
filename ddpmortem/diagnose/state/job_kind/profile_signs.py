"""Finds the signs of `patterns/jobs.toml` in a piece of text, some frames and some file names."""

import re
from collections.abc import Iterator, Sequence
from itertools import islice

from ddpmortem.catalog.job_signs import LineSign, Sign, job_signs
from ddpmortem.facts.anchors import Anchors
from ddpmortem.ingest.lines.kinds import DIGITS, without_digits
from ddpmortem.ingest.lines.prefixes import clean

_TRIES = 12
_NEAR_BYTES = 400
_PLAIN_SEARCH_BYTES = 300 << 10
"""Up to here, a search for each anchor takes less time than compiling them all."""


def values_in(text: bytes, frames: str = "", names: Sequence[str] = (), world: int | None = None) -> dict[str, str]:
    first = _first_ends(text)
    values: dict[str, str] = {}
    for sign in job_signs().sign:
        if any(values.get(name) in (None, "yes") and values.get(name) != value for name, value in sign.means.items()):
            stated = (
                _meaning(sign, line, text, first[line.anchor], world) for line in sign.lines if line.anchor in first
            )
            found = sign.means if _is_named(sign, frames, names) else next(filter(None, stated), {})
            values |= {name: value for name, value in found.items() if values.get(name, "yes") == "yes"}
    return values


def version_in(text: bytes, spellings: Sequence[str]) -> str | None:
    """Of a package, as a list of packages or a report on the environment gives it."""
    for spelling in spellings:
        for found in islice(_stated_version(spelling).finditer(text), _TRIES):
            before = text[max(found.start() - 1, 0) : found.start()]
            if not before.isalnum() and before not in (b"_", b"-", b".", b"/") and found[1] != b"0.0.0":
                return found[1].decode()
    return None


def _stated_version(spelling: str) -> re.Pattern[bytes]:
    return re.compile(
        re.escape(spelling).encode() + rb"""(?:  +|==|: |`?[ _][Vv]ersion"?:? +"?)(\d{1,3}\.\d{1,3}\.\d{1,3})"""
    )


def _first_ends(text: bytes) -> dict[str, int]:
    """Where each anchor first ends. Lines that differ only in their numbers are searched once."""
    literals = list(dict.fromkeys(line.anchor for sign in job_signs().sign for line in sign.lines))
    shapes = b"\n".join(dict.fromkeys(text.translate(None, DIGITS).splitlines()))
    if len(shapes) > _PLAIN_SEARCH_BYTES:
        return {literals[index]: end for end, index in Anchors(literals, once=set(literals)).find(text)}
    likely = (literal for literal in literals if without_digits(literal) in shapes)
    return {literal: at + len(literal.encode()) for literal in likely if (at := text.find(literal.encode())) >= 0}


def _is_named(sign: Sign, frames: str, names: Sequence[str]) -> bool:
    return any(part in frames for part in sign.frames) or any(sign.files and re.search(sign.files, n) for n in names)


def _meaning(sign: Sign, line: LineSign, text: bytes, end: int, world: int | None) -> dict[str, str] | None:
    if line.regex is None:
        return sign.means
    for near in islice(_surroundings(text, line.anchor.encode(), end), _TRIES):
        found = re.search(line.regex, near)
        if found and found.groupdict().get("world") in (None, str(world)):
            return {name: found.expand(value) if "\\" in value else value for name, value in sign.means.items()}
    return None


def _surroundings(text: bytes, anchor: bytes, end: int) -> Iterator[str]:
    """The part of its line around each place of the anchor."""
    start = end - len(anchor)
    while start >= 0:
        before = text[max(start - _NEAR_BYTES, 0) : start].rpartition(b"\n")[2].rpartition(b"\r")[2]
        after = text[start : start + _NEAR_BYTES].partition(b"\n")[0].partition(b"\r")[0]
        yield clean(before + after).rstrip()
        start = text.find(anchor, start + len(after))
