"""A mask's edges as polygons."""

import numpy as np

from guidedmorph.geometry.space import Array

_STEPS = ((1, 0), (0, 1), (-1, 0), (0, -1))  # clockwise on the screen
_STARTS = ((0, 0), (1, 0), (1, 1), (0, 1))  # the corner of its pixel at which an edge with that step starts


def polygons_of(mask: Array) -> list[Array]:
    """Closed polygons of (x, y), longest first, through the middle of each pixel edge. A hole has one of its own."""
    padded = np.pad(mask, 1)
    beside = (padded[:-2, 1:-1], padded[1:-1, 2:], padded[2:, 1:-1], padded[1:-1, :-2])
    edges = {
        (x + _STARTS[way][0], y + _STARTS[way][1], way)
        for way, neighbour in enumerate(beside)
        for y, x in np.argwhere(mask & ~neighbour).tolist()
    }
    polygons = []
    while edges:
        (x, y, way), points = min(edges), []
        while (x, y, way) in edges:
            edges.remove((x, y, way))
            right, down = _STEPS[way]
            points.append((x + (right - 1) / 2, y + (down - 1) / 2))
            x, y = x + right, y + down
            way = next((turn % 4 for turn in (way + 1, way, way - 1) if (x, y, turn % 4) in edges), way)
        polygons.append(np.array(points))
    return sorted(polygons, key=len, reverse=True)
