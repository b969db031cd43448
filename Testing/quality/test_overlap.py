import numpy as np
import pytest
import SimpleITK as sitk
from scipy import ndimage
from Testing.geometry.awkward import itk_image, oblique_grid

from guidedmorph.geometry.space import translation
from guidedmorph.geometry.volume import Segment, Segmentation, Volume
from guidedmorph.quality.overlap import overlaps, paired


def one_segment(mask, grid, value=1):
    return Segmentation((Volume(mask * np.int32(value), grid),), (Segment(0, value),))


def scipy_hd95_mm(a, b, grid):
    a, b = (mask & ~ndimage.binary_erosion(mask) for mask in (a, b))
    return max(
        np.percentile(ndimage.distance_transform_edt(~to, grid.spacing_mm[::-1])[start], 95)
        for start, to in ((a, b), (b, a))
    )


@pytest.mark.parametrize(("seed", "size"), [(0, (30, 26, 12)), (1, (30, 26, 12)), (2, (90, 90, 40))])
def test_dice_and_hd95_agree_with_itk_and_scipy(seed, size):
    rng = np.random.default_rng(seed)
    grid = oblique_grid(rng, size)
    masks = ndimage.gaussian_filter(rng.normal(size=(3, *grid.shape)), (0, 1, 2, 2)) > 0.02
    [row] = overlaps(*(one_segment(mask, grid, -70000) for mask in masks), grid)
    for when, other in zip(("before", "after"), masks[1:], strict=True):
        judge = sitk.LabelOverlapMeasuresImageFilter()
        judge.Execute(*(itk_image(mask.astype(np.uint8), grid) for mask in (masks[0], other)))
        assert row[when]["dice"] == pytest.approx(judge.GetDiceCoefficient(), abs=1e-4)
        assert row[when]["hd95_mm"] == pytest.approx(scipy_hd95_mm(masks[0], other, grid), rel=0.02)


def test_segments_are_compared_where_they_lie_whatever_their_grids():
    grid = oblique_grid(np.random.default_rng(0))
    box = np.zeros(grid.shape, bool)
    box[3:7, 5:20, 5:20] = True
    cropped = one_segment(np.ones((4, 15, 15), bool), grid.parallel((5, 5, 3), (15, 15, 4)))
    two_slices_on = one_segment(box, grid.parallel((0, 0, 2), grid.size))
    [row] = overlaps(cropped, two_slices_on, one_segment(box, grid), grid)
    assert (row["before"], row["after"]) == ({"dice": 0.5, "hd95_mm": 5.2}, {"dice": 1, "hd95_mm": 0})
    far = one_segment(box, grid.moved(translation((300, 0, 0))))
    [row] = overlaps(cropped, far, one_segment(box & False, grid), grid)
    assert row["before"] == pytest.approx({"dice": 0, "hd95_mm": 300}, abs=15)
    assert row["after"] == {"dice": 0, "hd95_mm": None}


def test_overlapping_segments_are_read_from_their_own_layers():
    grid = oblique_grid(np.random.default_rng(0))
    large, small = np.zeros((2, *grid.shape), np.uint8)
    large[2:10, 2:20, 2:20] = small[4:6, 5:9, 5:9] = 1
    layers = Volume(large, grid), Volume(small, grid)
    fixed = Segmentation(layers, (Segment(0, 1, "breast"), Segment(1, 1, "tumour"), Segment(1, 2, "clip")))
    moving = Segmentation(layers[::-1], (Segment(0, 1, "tumour"), Segment(1, 1, "breast")))
    rows = overlaps(fixed, moving, moving, grid)
    same = {"dice": 1, "hd95_mm": 0}
    assert [(row["name"], row["after"]) for row in rows] == [("breast", same), ("tumour", same), ("clip", None)]


@pytest.mark.parametrize(
    ("fixed", "moving", "expected"),
    [
        ({1: "Tumour", 2: "fat"}, {1: "fat", 2: " tumour"}, [(1, 2), (2, 1)]),
        ({1: None, 2: None}, {2: None, 3: None}, [(1, None), (2, 2), (None, 3)]),
        ({1: "tumour"}, {1: None}, [(1, 1)]),
        ({1: "tumour"}, {1: "Segment_1"}, [(1, 1)]),
        ({1: "fat", 2: "tumour"}, {1: "fat", 2: "cyst"}, [(1, 1), (2, None), (None, 2)]),
        ({1: "fat", 2: "node", 3: "node"}, {1: "fat", 3: "node", 2: "node"}, [(1, 1), (2, 2), (3, 3)]),
    ],
)
def test_segments_pair_by_name_and_else_by_value(fixed, moving, expected):
    sides = (tuple(Segment(0, value, name) for value, name in side.items()) for side in (fixed, moving))
    assert [(a and a.value, b and b.value) for a, b in paired(*sides)] == expected
