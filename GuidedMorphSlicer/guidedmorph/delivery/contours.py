"""A mask's outlines in the planes of a scan's slices."""

from collections.abc import Iterator

import numpy as np
from scipy import ndimage

from guidedmorph.geometry.grid import Grid
from guidedmorph.geometry.space import Array
from guidedmorph.geometry.volume import Volume

_LEVEL = 0.5 - 1e-3  # so that a slice midway between two of the mask's has no vertex on a pixel's centre
_CORNERS = ((0, 0), (0, 1), (1, 1), (1, 0))  # of a cell, clockwise, as (row, column)


def contours_ras(mask: Volume, scan: Grid) -> Iterator[tuple[int, Array]]:
    """Each closed outline (N, 3), with the number of its slice."""
    ijk = scan.to_ijk(mask.grid.corners_ras)
    # The mask's own pixels where they are the scan's or finer, so that its outline comes back voxel for voxel.
    to_scan = scan.ras_to_ijk @ mask.grid.ijk_to_ras
    step = np.append(np.abs(to_scan[:2, :3]).max(1), 1)
    anchor = np.append(to_scan[:2, 3], 0)
    first = anchor + np.floor((ijk.min(0) - anchor) / step) * step
    last = ijk.max(0)
    first[2], last[2] = max(first[2], 0), min(last[2], scan.size[2] - 1)
    if last[2] < first[2]:
        return
    planes = scan.parallel(first, np.ceil((last - first) / step) + 1, step)
    to_mask = mask.grid.ras_to_ijk @ planes.ijk_to_ras
    inside = (mask.values != 0).view(np.uint8)
    shares = ndimage.affine_transform(
        inside, to_mask[2::-1, 2::-1], to_mask[2::-1, 3], planes.shape, np.float32, 1, "grid-constant"
    )
    for k, plane in enumerate(shares):
        for loop in outlines(plane):
            yield int(first[2]) + k, planes.to_ras(np.column_stack([loop[:, ::-1], np.full(len(loop), k)]))


def outlines(shares: Array) -> list[Array]:
    """By marching squares, as (row, column): one loop for each island, with its holes joined to it by keyholes.

    Readers disagree on whether one contour inside another is a hole; a keyhole means the same to all.
    """
    shares = np.pad(shares, 1)
    inside = shares > _LEVEL
    loops = _loops(_steps(inside))
    width = inside.shape[1]
    owner = {vertex: loop for loop in loops for vertex in loop}
    islands = []
    # A loop's least vertex lies just above its top pixel. From the bottom up, so a hole is whole before it is joined.
    for top in sorted((min(vertex for vertex in loop if vertex % 2) for loop in loops), reverse=True):
        loop, (row, column) = owner[top], divmod(top // 2, width)
        if not inside[row, column]:
            islands.append(loop)
            continue
        above = 2 * (int(np.flatnonzero(~inside[:row, column])[-1]) * width + column) + 1
        outer, start = owner[above], loop.index(top)
        at = outer.index(above)
        outer[at:at] = [above, *loop[start:], *loop[:start], top]
    return [_without_straights(_places(np.array(loop), shares)) - 1 for loop in islands]


def _steps(inside: Array) -> dict[int, int]:
    """Each vertex's successor. Vertex 2n lies between pixel n and the next, and 2n + 1 between it and that below."""
    height, width = inside.shape
    corners = np.array([inside[row : height - 1 + row, column : width - 1 + column] for row, column in _CORNERS])
    rows, columns = np.nonzero(corners.any(0) & ~corners.all(0))
    corners, cell = corners[:, rows, columns], 2 * (rows * width + columns)
    sides = np.array([cell, cell + 3, cell + 2 * width, cell + 1])  # side n runs from corner n to the next
    following = np.roll(corners, -1, 0)
    entering, leaving = ~corners & following, corners & ~following
    side, at = np.nonzero(entering)
    onward = (side + np.arange(1, 4)[:, None]) % 4
    exits = onward[leaving[onward, at].argmax(0), np.arange(len(at))]
    return dict(zip(sides[side, at].tolist(), sides[exits, at].tolist(), strict=True))


def _loops(steps: dict[int, int]) -> list[list[int]]:
    loops = []
    while steps:
        start, vertex = steps.popitem()
        loops.append([start])
        while vertex != start:
            loops[-1].append(vertex)
            vertex = steps.pop(vertex)
    return loops


def _places(vertices: Array, shares: Array) -> Array:
    pixel, is_down = np.divmod(vertices, 2)
    start = np.column_stack(np.divmod(pixel, shares.shape[1]))
    step = np.column_stack([is_down, 1 - is_down])
    here, there = shares[*start.T], shares[*(start + step).T]
    return start + step * ((_LEVEL - here) / (there - here)).clip(0.05, 0.95)[:, None]


def _without_straights(loop: Array) -> Array:
    before, after = loop - np.roll(loop, 1, 0), np.roll(loop, -1, 0) - loop
    turn = before[:, 0] * after[:, 1] - before[:, 1] * after[:, 0]
    return loop[(np.abs(turn) > 1e-3) | ((before * after).sum(1) <= 0)]
