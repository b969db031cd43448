import numpy as np
import pytest
import SimpleITK as sitk
import torch
from numpy.testing import assert_allclose
from PIL import Image
from scipy import ndimage
from skimage.metrics import peak_signal_noise_ratio

import guidedmorph
from guidedmorph.errors import InputError
from guidedmorph.io.manifest import read_manifest
from guidedmorph.mammography.dense import agreement
from guidedmorph.training.api import task_for
from guidedmorph.training.identity import pixel_digest
from guidedmorph.training.recipe import read_recipe
from guidedmorph.training.synthetic import letters
from guidedmorph.training.tasks.mammography_dense import _jittered

PURPOSE = "mammography-dense"
TINY = {
    "preprocessing.images": "letters",
    "preprocessing.pixels": 64,
    "architecture.channels": [8, 16, 24, 24],
    "objective.lambda": 0.005,
    "training.validations": 1,
    "training.rate": 0.01,
    "training.test_share": 0.15,
}


@pytest.fixture(scope="module")
def a_manifest(tmp_path_factory):
    return guidedmorph.generate(out=tmp_path_factory.mktemp("letters"), purpose=PURPOSE, pairs=32)


def test_a_network_learns_to_align_letters_that_it_never_saw(a_manifest, tmp_path):
    model = guidedmorph.train(a_manifest, out=tmp_path, purpose=PURPOSE, steps=100, changes=TINY)
    found = guidedmorph.evaluate(a_manifest, model=model)
    means = {m.key: {name: each.mean for name, each in by.items()} for m, by in found.summaries.items()}
    assert len({score.id for score in found.scores}) == model.training["pairs"]["test"]
    assert not found.failures
    assert means["lesion_error_px"]["raw model"] < 0.6 * means["lesion_error_px"]["unregistered pair"]
    assert means["mse"]["raw model"] < 0.4 * means["mse"]["unregistered pair"]
    assert means["iou"]["refined model"] > 0.99
    assert means["mse"]["refined model"] < 0.0014


def test_a_letter_keeps_its_column_and_its_volume_but_not_its_row():
    moves, masses = [], []
    for seed in range(12):
        made = {name: np.array(image) for name, image in letters.pair(seed, "small").items()}
        labels = made["fixed_lesions"], made["moving_lesions"]
        cc, mlo = (np.array(ndimage.center_of_mass(each > 0, each, [1, 2, 3])) for each in labels)
        assert (np.diff(cc[:, 1]) > 0).all()
        moves.append(np.abs(cc - mlo))
        masses.append([-np.log(1 - made[side].clip(0, 254) / 255).sum() for side in ("fixed", "moving")])
    rows, columns = np.median(np.concatenate(moves), axis=0)
    assert columns < 0.5
    assert rows > 5
    assert_allclose(*np.transpose(masses), rtol=0.15)


@pytest.mark.parametrize("seed", range(6))
def test_augmentation_keeps_a_lesion_under_its_centre(seed):
    centres = np.array([[20, 25], [38, 40]], np.float32)
    y, x = np.mgrid[:64, :64]
    cc, mlo = (np.exp(-((x - a) ** 2 + (y - b) ** 2) / 8).astype(np.float32) for a, b in centres)
    task = task_for(read_recipe(PURPOSE, changes=TINY | {"training.jitter": 0.2}))
    drawn = task.augment({"fixed": cc, "moving": mlo, "lesions_xy": centres[None]}, np.random.default_rng(seed))
    images, moved = _jittered(*(torch.tensor(drawn[name])[None] for name in ("images", "lesion_xy", "jitter")))
    assert_allclose([ndimage.center_of_mass(image.numpy())[::-1] for image in images[0]], moved[0], atol=0.1)


def test_the_measures_agree_with_known_answers():
    cc, mlo, field = np.zeros((3, 2, 32, 32), np.float32)
    cc[0, 8:16, 8:16] = mlo[0, 8:16, 12:20] = 1
    apart = agreement(cc[0], mlo[0], field, "letters")
    assert apart["iou"] == pytest.approx(1 / 3)
    assert apart["psnr"] == pytest.approx(peak_signal_noise_ratio(cc[0], mlo[0], data_range=1))
    field[0] = 4
    assert agreement(cc[0], mlo[0], field, "letters") == {"iou": 1, "mse": 0, "psnr": 100, "folded_percent": 0}
    field[0] = -2 * np.arange(32)
    assert agreement(cc[0], mlo[0], field, "letters")["folded_percent"] == 100


def test_a_view_is_recognised_in_another_format_and_mirrored(a_manifest, tmp_path):
    files = read_manifest(a_manifest)[0].files
    values = np.array(Image.open(files["fixed"]))
    sitk.WriteImage(sitk.GetImageFromArray(values[:, ::-1].astype(np.uint16)), tmp_path / "copy.tif")
    assert pixel_digest(tmp_path / "copy.tif", "view") == pixel_digest(files["fixed"], "view")
    assert pixel_digest(files["moving"], "view") != pixel_digest(files["fixed"], "view")


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({}, "preprocessing.images=letters"),
        ({"preprocessing.pixels": 100}, "multiple of 32"),
        ({"preprocessing.images": "scans"}, "films or letters"),
        ({"architecture.channels": []}, "one to eight"),
    ],
)
def test_settings_that_cannot_work_are_refused(a_manifest, tmp_path, changes, words):
    with pytest.raises(InputError, match=words):
        guidedmorph.train(a_manifest, out=tmp_path, purpose=PURPOSE, changes=changes)
