import json
from dataclasses import replace

import numpy as np
import pytest
import SimpleITK as sitk
from numpy.testing import assert_allclose
from scipy import ndimage

import guidedmorph
from guidedmorph.cli.main import main
from guidedmorph.errors import InputError
from guidedmorph.mammogram_phantom import mammogram_pair
from guidedmorph.mammography.dense import unfolded
from guidedmorph.mammography.view import View


@pytest.fixture(scope="module")
def a_pair():
    return mammogram_pair(rows=512)


@pytest.fixture(scope="module")
def its_warp(a_pair):
    return guidedmorph.warp_views(a_pair.cc, a_pair.mlo)


def awkward(pair, mirrored):
    """The CC has half its rows and the MLO half its columns."""
    step = pair.spacing_mm
    cc, mlo = View(pair.cc[::2], (step, 2 * step)), View(pair.mlo[:, ::2], (2 * step, step))
    if "cc" in mirrored:
        cc = replace(cc, pixels=cc.pixels[::-1, ::-1], top="medial")
    return cc, replace(mlo, pixels=mlo.pixels[:, ::-1]) if "mlo" in mirrored else mlo


def centre_lps(image):
    index = ndimage.center_of_mass(sitk.GetArrayViewFromImage(image))[::-1]
    return np.array(image.TransformContinuousIndexToPhysicalPoint(index))


@pytest.mark.slicer
@pytest.mark.parametrize("mirrored", [(), ("cc",), ("mlo",), ("cc", "mlo")])
def test_a_landmark_lands_on_its_warped_blob_in_itk_and_slicer(a_pair, mirrored, tmp_path):
    import slicer

    warp = guidedmorph.warp_views(*awkward(a_pair, mirrored))
    mlo, cc_xy = warp.views["mlo"], warp.pictures["cc"].to_file([40, 60])
    y, x = np.indices(mlo.pixels.shape)
    offsets_mm = (np.stack([x, y], -1) - warp.to_mlo(cc_xy)) * mlo.spacing_mm
    blob = np.exp(-(offsets_mm**2).sum(-1) / 4)
    replace(warp, views=warp.views | {"mlo": replace(mlo, pixels=blob)}).write(tmp_path)

    fixed, moving, warped = (sitk.ReadImage(tmp_path / f"{name}.nrrd") for name in ("cc", "mlo", "warped-mlo"))
    transform = sitk.ReadTransform(tmp_path / "mlo-to-cc.h5")
    resampled = sitk.Resample(moving, fixed, transform, sitk.sitkLinear, 0, sitk.sitkFloat64)
    assert_allclose(sitk.GetArrayViewFromImage(resampled), sitk.GetArrayViewFromImage(warped), atol=0.01)
    landmark, landed = centre_lps(moving), centre_lps(warped)
    assert_allclose(landed[:2], cc_xy * warp.views["cc"].spacing_mm, atol=0.3)
    assert_allclose(transform.TransformPoint(landed), landmark, atol=0.3)

    scene = slicer.vtkMRMLScene()
    node, storage = (scene.AddNewNodeByClass(f"vtkMRMLTransform{kind}Node") for kind in ("", "Storage"))
    storage.SetFileName(str(tmp_path / "mlo-to-cc.h5"))
    assert storage.ReadData(node)
    landmark_ras, landed_ras = landmark * [-1, -1, 1], landed * [-1, -1, 1]
    assert_allclose(node.GetTransformToParent().TransformPoint(landmark_ras), landed_ras, atol=0.3)
    assert_allclose(node.GetTransformFromParent().TransformPoint(landed_ras), landmark_ras, atol=0.3)


def test_the_shipped_model_aligns_the_outline_and_the_nipple(a_pair, its_warp):
    assert its_warp.report["likeness"]["iou"] > 0.88
    before, after = (
        np.linalg.norm(xy - a_pair.mlo_nipple_xy) for xy in (a_pair.cc_nipple_xy, its_warp.to_mlo(a_pair.cc_nipple_xy))
    )
    assert after < before / 2


def test_a_mirrored_and_inverted_pair_gives_the_same_answer(a_pair, its_warp):
    other = guidedmorph.warp_views(4095 - a_pair.cc[:, ::-1], 4095 - a_pair.mlo[:, ::-1])

    def mirror(xy):
        return [a_pair.cc.shape[1] - 1 - xy[0], xy[1]]

    assert_allclose(mirror(other.to_mlo(mirror(a_pair.cc_mass_xy))), its_warp.to_mlo(a_pair.cc_mass_xy), atol=1)


def test_the_command_states_the_error_and_replaces_only_its_own_files(a_pair, its_warp, tmp_path, capsys):
    for name in ("cc", "mlo"):
        sitk.WriteImage(sitk.GetImageFromArray(getattr(a_pair, name)), tmp_path / f"Doe-{name}.png")
    views, out = [str(tmp_path / f"Doe-{name}.png") for name in ("cc", "mlo")], tmp_path / "out"
    assert main(["warp", *views, "--out", str(out)]) == 0
    assert main(["warp", *views, "--out", str(out), "--refine"]) == 0
    assert "missed a lesion's centre by" in capsys.readouterr().out
    report = (out / "warp.json").read_text()
    assert json.loads(report)["likeness"]["mse"] < its_warp.report["likeness"]["mse"]
    assert "Doe" not in report

    with pytest.raises(InputError, match="is an input"):
        guidedmorph.warp_views(out / "cc.nrrd", views[1], out=out)
    (out / "warp.json").unlink()
    with pytest.raises(InputError, match="that no warp wrote"):
        its_warp.write(out)


def test_a_wrong_pair_or_model_is_refused(a_pair):
    with pytest.raises(InputError, match="same side"):
        guidedmorph.warp_views(View(a_pair.cc, side="left"), View(a_pair.mlo, side="right"))
    with pytest.raises(InputError, match="give a model for mammography-dense"):
        guidedmorph.warp_views(a_pair.cc, a_pair.mlo, model=guidedmorph.Model("breast", {}, {}, {}))


def test_a_folded_field_is_smoothed_until_it_has_an_inverse():
    field = ndimage.gaussian_filter(np.random.default_rng(0).normal(0, 40, (2, 64, 64)), (0, 3, 3)).astype(np.float32)

    def least_jacobian(field):
        image = sitk.GetImageFromArray(np.moveaxis(field, 0, -1), isVector=True)
        return sitk.GetArrayFromImage(sitk.DisplacementFieldJacobianDeterminant(image)).min()

    assert least_jacobian(field) < 0 < least_jacobian(unfolded(field))
    assert unfolded(field).std() > 0.3 * field.std()
    assert_allclose(unfolded(field / 20), field / 20)
