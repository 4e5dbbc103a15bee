"""Draws lines in Braille characters, each of which has 2 dots across and 4 down."""

from collections.abc import Sequence
from itertools import groupby, pairwise
from operator import itemgetter

_Dots = list[tuple[int, int]]
_LEFT, _RIGHT = (
    [sum(bit for down, bit in enumerate(bits) if lit >> down & 1) for lit in range(16)]
    for bits in ((0x01, 0x02, 0x04, 0x40), (0x08, 0x10, 0x20, 0x80))
)
"""A character's bits for each way to light the four dots on one side."""


def plot(lines: Sequence[tuple[_Dots, str]], columns: int, rows: int) -> list[list[tuple[str, str]]]:
    """Rows of characters with their styles. A line is its dots, counted from the top left, and its style."""
    bits = [[0] * columns for _ in range(rows)]
    cells = [[(" ", "")] * columns for _ in range(rows)]
    for style, alike in groupby(lines, key=itemgetter(1)):
        lit = [0] * (2 * columns)
        for dots, _ in alike:
            _light(lit, dots)
        for column, (left, right) in enumerate(zip(lit[::2], lit[1::2], strict=True)):
            for row in range(((left | right).bit_length() + 3) // 4):
                if own := _LEFT[left >> 4 * row & 15] | _RIGHT[right >> 4 * row & 15]:
                    bits[row][column] |= own
                    cells[row][column] = chr(0x2800 + bits[row][column]), style
    return cells


def _light(lit: list[int], dots: _Dots) -> None:
    """Sets a bit for each dot down a column. A noisy curve is mostly upright strokes, and each is set at once."""
    for (x, y), (next_x, next_y) in pairwise(dots[:1] + dots):
        if next_y < y:
            x, y, next_x, next_y = next_x, next_y, x, y
        height, width = next_y - y + 1, abs(next_x - x) + 1
        for part in range(width):
            top, bottom = y + part * height // width, y + ((part + 1) * height - 1) // width
            lit[x + part if x < next_x else x - part] |= (2 << bottom) - (1 << top)
