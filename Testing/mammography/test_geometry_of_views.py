import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis.extra.numpy import arrays
from PIL import Image, ImageDraw, ImageFont
from skimage.measure import grid_points_in_poly, points_in_poly
from Testing.mammography.films import phantom, write_dicom

from guidedmorph import Corrections, InputError, Mammograms, View
from guidedmorph.mammogram_phantom import mammogram_pair
from guidedmorph.mammography.breast import find_breast
from guidedmorph.mammography.contours import polygons_of

MM = 1 / phantom().spacing_mm


def apart(first, second):
    return np.linalg.norm(np.subtract(first, second))


def as_film(pixels):
    """Fogged and grainy, with a label, inside the scanner's white frame."""
    film = Image.fromarray((pixels + 300 + np.random.default_rng(0).normal(0, 12, pixels.shape)).astype(np.float32))
    ImageDraw.Draw(film).text((270, 30), "L MLO", 4400, ImageFont.load_default(32))
    return np.pad(np.array(film), 12, constant_values=4400)


def resized(pixels, columns, rows):
    return np.array(Image.fromarray(pixels.astype(np.float32)).resize((columns, rows), Image.Resampling.BICUBIC))


COPIES = {
    "mirrored": (lambda a: a[:, ::-1], lambda p: (383 - p[0], p[1])),
    "inverted": (lambda a: 4095 - a, lambda p: p),
    "8 bits": (lambda a: (a >> 4).astype(np.uint8), lambda p: p),
    "rescaled": (lambda a: a * 7.5 - 1000, lambda p: p),
    "enlarged": (lambda a: resized(a, 3000, 4000), lambda p: (p + 0.5) * 4000 / 512 - 0.5),
    "padded": (lambda a: np.pad(a, ((40, 90), (20, 200))), lambda p: np.add(p, (20, 40))),
    "film": (as_film, lambda p: p + 12),
    "inverted film": (lambda a: -as_film(a), lambda p: p + 12),
    "tall pixels": (lambda a: View(resized(a, 768, 512), (0.1, 0.2)), lambda p: (p + 0.5) * (2, 1) - 0.5),
}


@pytest.mark.parametrize("kind", ["cc", "mlo"])
@pytest.mark.parametrize("copy", COPIES)
def test_a_copy_gives_the_same_picture_and_the_same_places(copy, kind):
    change, move = COPIES[copy]
    pixels, mass_xy = getattr(phantom(), kind), getattr(phantom(), f"{kind}_mass_xy")
    original, changed = find_breast(pixels, kind), find_breast(change(pixels), kind)
    assert np.abs(changed.image - original.image).mean() < 0.008
    assert apart(changed.from_file(move(mass_xy)), original.from_file(mass_xy)) < 1.5
    assert apart(changed.nipple_xy, original.nipple_xy) < 2
    assert not changed.image[:, 190:].any()


def test_an_mlo_stored_upside_down_is_turned():
    turned, upright = find_breast(phantom().mlo[::-1, ::-1], "mlo"), find_breast(phantom().mlo, "mlo")
    assert np.abs(turned.image - upright.image).mean() < 0.002
    assert apart(turned.to_file(turned.nipple_xy), (383, 511) - upright.to_file(upright.nipple_xy)) < 1


def test_the_landmarks_are_where_they_were_drawn():
    views = Mammograms(View(phantom().cc, (1 / MM,) * 2), View(phantom().mlo, (1 / MM,) * 2))
    for kind in ("cc", "mlo"):
        geometry = views.geometry(kind)
        assert apart(geometry["nipple_xy"], getattr(phantom(), f"{kind}_nipple_xy")) < 3 * MM
        assert geometry["nipple_line"]["mm"] == pytest.approx(100, abs=4)
        outlined, drawn = grid_points_in_poly((384, 512), geometry["outline_xy"]).T, getattr(phantom(), kind) > 0
        assert (outlined & drawn).sum() / (outlined | drawn).sum() > 0.96
    top, bottom = phantom().mlo_pectoral_line_xy
    normal = (bottom - top)[::-1] * (1, -1) / apart(top, bottom)
    assert np.abs((views.geometry("mlo")["pectoral_line_xy"] - top) @ normal).max() < 3 * MM


@settings(max_examples=40, derandomize=True, deadline=None)
@given(arrays(bool, (6, 7)))
def test_polygons_enclose_exactly_their_mask(mask):
    crossings = sum((grid_points_in_poly((7, 6), polygon).T.astype(int) for polygon in polygons_of(mask)), 0 * mask)
    np.testing.assert_array_equal(crossings % 2, mask)


def holds(band, point_xy):
    return any(points_in_poly([point_xy], polygon)[0] for polygon in band["polygons"])


def test_the_band_holds_the_mass_in_either_direction_whatever_the_files_scale_and_side():
    views = Mammograms(phantom().cc, resized(phantom().mlo, 768, 1024)[:, ::-1])
    mlo_mass, mlo_nipple = ((767 - 2 * x, 2 * y) for x, y in (phantom().mlo_mass_xy, phantom().mlo_nipple_xy))
    band = views.band(phantom().cc_mass_xy)
    assert holds(band, mlo_mass) and not holds(band, np.add(mlo_nipple, (40, -10))) and not holds(band, (740, 100))
    assert 0.15 < band["share_of_breast"] < 0.45
    assert band["nipple_distance"]["px"] == pytest.approx(np.hypot(52, 24) * MM, abs=3 * MM)
    assert holds(views.band(mlo_mass, "mlo"), phantom().cc_mass_xy)
    assert views.band((760, 20), "mlo")["polygons"], "the armpit is deeper than anything in the CC"
    assert "opposite ways" in views.notes[0]


def test_each_correction_is_followed_and_a_refused_one_changes_nothing():
    views = Mammograms(phantom().cc, phantom().mlo)
    before = views.geometry("mlo")
    moved = views.correct("mlo", Corrections(nipple_xy=(200, 300), pectoral_line_xy=[(50, 0), (50, 400)]))
    assert moved["nipple_xy"] == [200, 300] and moved["nipple_line_end_xy"] == [50, 300]
    assert views.correct("mlo", Corrections(nipple_line_end_xy=(30, 250)))["nipple_line_end_xy"] == [30, 250]
    views.correct("mlo", Corrections(outline_xy=[(0, 200), (220, 330), (220, 370), (0, 420)]))
    with pytest.raises(InputError, match="outside the breast"):
        views.band((40, 60), "mlo")
    assert views.correct("mlo", Corrections()) == before
    with pytest.raises(InputError, match="in front of"):
        views.correct("mlo", Corrections(nipple_xy=(2, 100)))
    assert views.geometry("mlo") == before
    assert views.correct("cc", Corrections(chest_wall="right"))["chest_wall"] == "right"


@pytest.mark.parametrize(
    "bad", [{"nipple_xy": (1, np.nan)}, {"pectoral_line_xy": [(1, 2)]}, {"outline_xy": [(1, 2)]}, {"chest_wall": "up"}]
)
def test_a_malformed_correction_is_refused(bad):
    with pytest.raises(InputError):
        Corrections(**bad)


@pytest.mark.parametrize("side", ["left", "right"])
@pytest.mark.parametrize("angle_deg", [35, 60])
def test_a_point_projected_from_3d_gets_its_hour_quadrant_and_depth(side, angle_deg):
    # Axes: the patient's left, up. Seen from the front, her left is at 3 o'clock.
    outwards, angle = np.array([1 if side == "left" else -1, 0]), np.radians(angle_deg)
    beam = outwards * np.sin(angle) - np.array([0, np.cos(angle)])  # from upper inner to lower outer
    up_the_detector = np.array([-beam[1], beam[0]]) * np.sign(beam[0])
    # A right breast is stored as some machines do: mirrored, and the CC with its medial side at the top.
    is_left = side == "left"
    cc, mlo = (phantom().cc, phantom().mlo) if is_left else (phantom().cc[::-1, ::-1], phantom().mlo[:, ::-1])
    views = Mammograms(cc, mlo, side=side, cc_top="lateral" if is_left else "medial", angle_deg=angle_deg)
    slope = np.radians(20)

    def located(behind_mm, place_mm):
        in_cc = phantom().cc_nipple_xy - np.array([behind_mm, place_mm @ outwards]) * MM
        up = place_mm @ up_the_detector
        offset = behind_mm * np.array([np.cos(slope), np.sin(slope)]) + up * np.array([-np.sin(slope), np.cos(slope)])
        in_mlo = phantom().mlo_nipple_xy - offset * MM
        points = (in_cc, in_mlo) if is_left else ((383, 511) - in_cc, (383 - in_mlo[0], in_mlo[1]))
        return views.measure(*points)["location"]

    for hour in range(1, 13):
        behind_mm, depth = [(25, "anterior"), (50, "middle"), (80, "posterior")][hour % 3]
        place_mm = 28 * np.array([np.sin(hour * np.pi / 6), np.cos(hour * np.pi / 6)])
        found = located(behind_mm, place_mm)
        assert (found["side"], found["clock"], found["depth"]) == (side, hour, depth)
        if hour % 3:
            height, width = "upper" if place_mm[1] > 0 else "lower", "outer" if place_mm @ outwards > 0 else "inner"
            assert found["quadrant"] == f"{height} {width}"
    assert located(15, np.zeros(2))["text"] == f"{side.capitalize()} breast, retroareolar, anterior third"


def test_a_location_needs_both_side_and_orientation_from_tags_or_the_user(tmp_path):
    pair = mammogram_pair(rows=256, mass_mm=(80, -30, -17))
    points = pair.cc_mass_xy, pair.mlo_mass_xy
    for known in ({}, {"side": "left"}, {"cc_top": "lateral"}):
        assert Mammograms(pair.cc, pair.mlo, **known).measure(*points)["location"] is None
    cc = write_dicom(tmp_path / "cc", pair.cc, ImageLaterality="L", PatientOrientation=["A", "R"])
    mlo = write_dicom(tmp_path / "mlo", pair.mlo, PositionerPrimaryAngle=-45)
    location = Mammograms(cc, mlo).measure(*points)["location"]
    assert location["text"] == "Left breast, lower inner quadrant, 8 o'clock, posterior third"
    assert not location["angle_assumed"]
    with pytest.raises(InputError, match="left breast, not the right"):
        Mammograms(cc, mlo, side="right")


@pytest.mark.parametrize(
    ("cc_tags", "mlo_tags", "message"),
    [
        ({"ViewPosition": "CC"}, {"ViewPosition": "CC"}, "Both images are CC"),
        ({"ViewPosition": "MLO"}, {"ViewPosition": "CC"}, "CC first"),
        ({}, {"ViewPosition": "ML"}, "another view"),
        ({"ImageLaterality": "L"}, {"ImageLaterality": "R"}, "same side"),
        ({"PatientID": "SECRET1"}, {"PatientID": "SECRET2"}, "different patients"),
    ],
)
def test_tags_that_do_not_make_a_pair_are_refused(tmp_path, cc_tags, mlo_tags, message):
    cc, mlo = (
        write_dicom(tmp_path / "a", phantom().cc, **cc_tags),
        write_dicom(tmp_path / "b", phantom().mlo, **mlo_tags),
    )
    with pytest.raises(InputError, match=message) as refusal:
        Mammograms(cc, mlo)
    assert "SECRET" not in str(refusal.value)


def test_an_id_that_ends_in_the_view_is_one_patient(tmp_path):
    cc = write_dicom(tmp_path / "a", phantom().cc, PatientID="P_1_LEFT_CC")
    assert Mammograms(cc, write_dicom(tmp_path / "b", phantom().mlo, PatientID="P_1_LEFT_MLO")).notes == []


def test_images_that_do_not_look_like_a_pair_are_refused():
    cc, mlo = phantom().cc, phantom().mlo
    for first, second, message in (
        (cc, 4095 - resized(cc, 600, 800)[:, ::-1], "same image"),
        (mlo, cc, "CC first"),
        (cc, cc * (np.abs(np.arange(512) - 256)[:, None] + np.arange(384) < 190), "CC views"),
        (resized(mlo, 300, 512), mlo, "MLO views"),
        (cc[180:300, :120], mlo, "no breast"),
        (np.zeros_like(cc), mlo, "no breast"),
        (np.random.default_rng(0).random((200, 200)), mlo, "no breast"),
        (cc.T, mlo, "upright"),
    ):
        with pytest.raises(InputError, match=message):
            Mammograms(first, second)
    assert (
        Mammograms(cc, phantom(1).cc[:, 40:], mlo_corrections=Corrections(pectoral_line_xy=[(9, 0), (0, 90)])).notes
        == []
    )


@pytest.mark.parametrize(
    ("at", "message"),
    [((350, 20), "outside the breast"), ((20, 600), "outside the CC image"), ((np.nan, 3), "two finite"), (5, "two")],
)
def test_a_click_that_is_not_on_the_breast_is_refused(at, message):
    with pytest.raises(InputError, match=message):
        Mammograms(phantom().cc, phantom().mlo).match(at)


def test_a_nipple_may_lie_a_little_outside_the_breast_but_not_far():
    views = Mammograms(phantom().cc, phantom().mlo)
    x, y = views.geometry("mlo")["nipple_xy"]
    assert views.correct("mlo", Corrections(nipple_xy=(x + 40, y)))["nipple_xy"] == pytest.approx([x + 40, y])
    with pytest.raises(InputError, match="nipple lies far outside the breast"):
        views.correct("mlo", Corrections(nipple_xy=(10 * x, y)))
