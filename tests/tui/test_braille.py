"""Lines in Braille characters have their ends where they were asked for, and no gaps."""

import pytest

from ddpmortem.tui import braille


@pytest.mark.parametrize(
    ("dots", "rows"),
    [
        ([(3, 7)], ["  ", " ⢀"]),
        ([(0, 0), (3, 0)], ["⠉⠉", "  "]),
        ([(3, 0), (0, 0)], ["⠉⠉", "  "]),
        ([(0, 0), (0, 7)], ["⡇ ", "⡇ "]),
        ([(1, 7), (2, 0)], [" ⡇", "⢸ "]),
        ([(0, 0), (3, 3)], ["⠑⢄", "  "]),
    ],
)
def test_a_line_joins_its_dots(dots, rows):
    drawn = ["".join(glyph for glyph, _ in row) for row in braille.plot([(dots, "key")], 2, 2)]
    assert drawn == rows


def test_crossing_lines_share_a_character_in_the_later_ones_style():
    assert braille.plot([([(0, 0)], "key"), ([(1, 3)], "bad")], 1, 1) == [[("⢁", "bad")]]
