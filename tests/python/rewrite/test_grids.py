"""Which constant grids `precompute-grid` takes, with ONNX Runtime as the judge."""

from collections import Counter

import numpy as np
import pytest
from rewriting import build, judge, operators

HEIGHT, WIDTH = 5, 17
ROWS, COLUMNS = np.arange(HEIGHT), np.arange(WIDTH)


def grid_of(rows, columns, align_corners=0):
    """For a batch of two, from positions in pixels."""
    pixels = np.stack(np.meshgrid(columns, rows), axis=-1)
    sizes = np.array([WIDTH, HEIGHT])
    units = 2 * pixels / (sizes - 1) - 1 if align_corners else (2 * pixels + 1) / sizes - 1
    return np.stack([units, units]).astype(np.float32)


def left_of(grid, attributes='mode="linear"', image=f"2,3,{HEIGHT},{WIDTH}"):
    model = build(f"float[{image}] x", f"s = GridSample<{attributes}>(x, grid); y = Neg(s)", 20, {"grid": grid})
    return operators(judge(model)[0].graph) - Counter(Neg=1)


@pytest.mark.parametrize("align_corners", [0, 1])
@pytest.mark.parametrize(
    ("rows", "columns", "attributes", "left"),
    [
        (ROWS, COLUMNS, 'mode="linear"', ""),
        (ROWS + 0.3, COLUMNS - 0.4, 'mode="nearest"', ""),
        (ROWS[1:4], COLUMNS[::2], 'padding_mode="reflection"', "Slice"),
        (ROWS[::-1], COLUMNS, 'mode="linear"', "Gather"),
        ([-2.5, 1, 1, 9], COLUMNS, 'padding_mode="border"', "Gather"),
        (ROWS, COLUMNS[:-1] + 0.001, 'mode="linear"', "GridSample"),
        (ROWS, COLUMNS, 'mode="cubic"', "GridSample"),
        (ROWS + 1, COLUMNS, 'mode="linear"', "GridSample"),
        (ROWS + 1, COLUMNS, 'padding_mode="reflection"', "GridSample"),
        (ROWS, COLUMNS[::-1], 'mode="linear"', "GridSample"),
        (ROWS[::-1], COLUMNS[1:], 'mode="linear"', "GridSample"),
    ],
)
def test_rows_and_columns(rows, columns, attributes, left, align_corners):
    grid = grid_of(rows, columns, align_corners)
    assert left_of(grid, f"{attributes}, align_corners={align_corners}") == Counter(left.split())


def test_a_tie_is_left_to_the_runtime():
    assert left_of(grid_of([0.5], COLUMNS, 1), 'mode="nearest", align_corners=1') == Counter(GridSample=1)


@pytest.mark.parametrize("point", [(0, 2, 3), (1, 0, 0)], ids=["in the first image", "in the second"])
def test_one_stray_point_keeps_the_grid(point):
    grid = grid_of(ROWS, COLUMNS)
    grid[point] = grid[0, 1, 1]
    assert left_of(grid) == Counter(GridSample=1)


def test_the_size_of_the_image_must_be_known():
    assert left_of(grid_of(ROWS, COLUMNS), image=f"2,3,h,{WIDTH}") == Counter(GridSample=1)
