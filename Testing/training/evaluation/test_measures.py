import numpy as np
import pytest
from scipy import ndimage
from skimage.metrics import structural_similarity
from Testing.geometry.awkward import bent, itk_slopes, oblique_grid

from guidedmorph.geometry.sampling import CPU
from guidedmorph.geometry.space import translation
from guidedmorph.geometry.transform import Transform
from guidedmorph.geometry.volume import Volume
from guidedmorph.io.segmentations import from_label_map
from guidedmorph.phantom import scan_grid
from guidedmorph.registration.labels import warp_segmentation
from guidedmorph.training.evaluation import measures

GRID = scan_grid((40, 36, 24), (1.0, 1.3, 2.0), (20, -10, 15))


@pytest.mark.parametrize("shape", [(20, 30, 26), (40, 50)])
def test_ssim_is_scikit_images_map_averaged_over_the_mask(shape):
    random = np.random.default_rng(0)
    fixed = measures.in_unit_range(ndimage.gaussian_filter(random.random(shape), 1.5))
    warped = np.clip(np.roll(fixed, 1, 0) + random.normal(0, 0.03, shape), 0, 1).astype(np.float32)
    inside = np.zeros(shape, bool)
    inside[6:14, :12] = random.random(inside[6:14, :12].shape) > 0.3
    expected = structural_similarity(fixed, warped, data_range=1, full=True)[1][inside].mean()
    assert measures.ssim(fixed, warped, inside) == pytest.approx(expected, abs=1e-5)
    assert measures.ssim(fixed, warped, np.zeros(shape, bool)) is None


@pytest.mark.parametrize("shift_ijk", [(3, -2, 1), (0, 0, 100)], ids=["in view", "pushed off the grid"])
def test_the_centroids_miss_by_a_known_shift(shift_ijk):
    values = np.zeros(GRID.shape, np.uint8)
    values[5:9, 6:12, 8:15], values[14:18, 20:25, 22:30] = 1, 7
    labels = from_label_map(Volume(values, GRID), "labels")
    shift_ras = GRID.ijk_to_ras[:3, :3] @ shift_ijk
    transform = Transform(translation(shift_ras), None, GRID)
    warped = warp_segmentation(labels, transform, "distance", CPU)
    found = measures.centroid_errors_mm(labels, labels, warped, transform)
    assert found == pytest.approx([np.linalg.norm(shift_ras)] * 2)


def test_folding_agrees_with_differences_of_simpleitks_transform():
    random = np.random.default_rng(1)
    grid = oblique_grid(random, (14, 12, 8))
    transform = bent(random, grid, strength_mm=10)
    expected = 100 * np.mean(np.linalg.det(itk_slopes(transform, grid.voxel_centres_ras().reshape(-1, 3))) <= 0)
    assert expected > 5 and measures.folded_percent(transform, CPU) == pytest.approx(expected, abs=0.1)
    assert measures.folded_percent(Transform(np.eye(4), None, grid), CPU) == 0
