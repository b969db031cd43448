"""The object-level method: its parts against known answers, and its learning on the surrogate letters."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from safetensors.torch import save_file

import guidedmorph
from guidedmorph import InputError
from guidedmorph.io.manifest import read_manifest
from guidedmorph.mammogram_phantom import mammogram_pair
from guidedmorph.mammography.breast import find_breast
from guidedmorph.mammography.matcher import Seen, evidence, merged
from guidedmorph.mammography.reading import Reading, channels, read
from guidedmorph.networks.matcher import Detector, MatcherNetwork
from guidedmorph.training.api import task_for
from guidedmorph.training.evaluation.matching import MatcherProtocol
from guidedmorph.training.evaluation.protocol import Entrants
from guidedmorph.training.pretrained import pretrained_weights
from guidedmorph.training.recipe import read_recipe

TINY = {
    "architecture.channels": 8,
    "architecture.blocks": 1,
    "architecture.enlargements": [1.0],
    "preprocessing.images": "letters",
    "training.pretrained": "",
    "training.bfloat16": False,
    "training.crop_rows": 64,
    "training.rate": 1e-2,
    "training.batch": 4,
}


class Brightest(torch.nn.Module):
    """Every pixel votes for itself, by its brightness."""

    def __init__(self):
        super().__init__()
        self.enlargements = [1.0, 2.0]
        self.gain = torch.nn.Parameter(torch.tensor(0.3))

    def forward(self, pictures, enlargement):
        y, x = torch.ones_like(pictures[0, 0]).nonzero().T.float().unflatten(1, pictures.shape[2:])
        return torch.stack(torch.broadcast_tensors(self.gain * pictures[:, 0], x, y, x * 0 + 2), 1), pictures


def test_votes_are_read_to_a_fraction_of_a_pixel_either_way_up():
    y, x = np.indices((256, 256))
    image = (x < 100) * (0.3 + 0.1 * np.exp(-((x - 80.3) ** 2 + (y - 61.6) ** 2) / 30))
    reading = read(Brightest(), image.astype(np.float32))
    assert reading.regions_xy[0] == pytest.approx((80.3, 61.6), abs=0.3)


def test_a_faint_mass_beside_a_strong_one_is_a_region():
    y, x = np.indices((96, 96))
    bumps = [rise * np.exp(-((x - 44) ** 2 + (y - row) ** 2) / 12) for row, rise in ((40, 0.05), (50, 0.03))]
    regions_xy = read(Brightest(), ((x < 80) * (0.3 + sum(bumps))).astype(np.float32)).regions_xy
    assert regions_xy[:2] == pytest.approx(np.array([(44, 40), (44, 50)]), abs=1)


def a_reading(regions_xy, radius_px=8.0):
    plain = torch.ones(256, 256)
    return Reading(plain, plain * np.log(radius_px), plain[None], np.array(regions_xy, float))


def test_the_peaks_of_one_mass_are_one_candidate_with_their_chances_added():
    found = merged(a_reading([(20, 90), (50, 54), (50, 50), (50, 60)]), torch.tensor([0.35, 0.2, 0.3, 0.1]))
    assert [tuple(each.xy) for each in found] == [(50, 50), (20, 90), (50, 60)]
    assert [each.score for each in found] == pytest.approx([0.5, 0.35, 0.1])


def test_sizes_are_compared_at_one_scale_and_the_edge_of_the_film_is_no_skin():
    breast = find_breast(mammogram_pair(256).cc, "cc")
    end_xy = 1.25 * breast.nipple_line_end_xy - 0.25 * breast.nipple_xy
    larger = replace(breast, film_height_px=1.25 * breast.film_height_px, nipple_line_end_xy=end_xy)
    source, other = (
        Seen(breast, a_reading([(50, 128)])),
        Seen(larger, a_reading([(0, 128), (50, 128), breast.nipple_xy], radius_px=10)),
    )
    network = MatcherNetwork({"channels": 4, "blocks": 1, "enlargements": [1.0]}).requires_grad_(False)
    *_, unlike, _, at_edge, at_skin = evidence(network, source, other, np.array([50.0, 128]), True)[0].T.numpy()
    assert unlike == pytest.approx([0, 0, 0], abs=1e-4)
    assert at_edge == pytest.approx([1, 0, 0], abs=0.01)
    assert at_skin == pytest.approx([0, 0, 1], abs=0.2)


def test_a_skin_marker_is_hidden_from_the_detector():
    image = find_breast(mammogram_pair(256).cc, "cc").image
    marked = image.copy()
    marked[120:122, 40:42] = 1
    plain, hidden = channels(torch.tensor(np.stack([image, marked])))
    assert marked[120, 40] - image[120, 40] > 0.2
    assert (plain - hidden)[0].abs().max() < 0.2 * (marked - image).max() / image[image > 0].std()


def test_a_window_keeps_its_mass_under_any_augmentation():
    y, x = np.indices((256, 256))
    image = ((x < 110) * (0.3 + 0.5 * np.exp(-((x - 30) ** 2 + (y - 200) ** 2) / 50))).astype(np.float32)
    sample = {"cc": image, "mlo": image} | {f"{kind}_masses": np.array([[30.0, 200, 7]]) for kind in ("cc", "mlo")}
    task = task_for(read_recipe("mammography"))
    for seed in range(8):
        window = task.augment(sample, np.random.default_rng(seed))
        bright = np.argwhere(window["pictures"][0, 0] > 0.8 * window["pictures"][0, 0].max())
        assert np.median(bright, 0)[::-1] == pytest.approx(window["masses"][0, 0, :2], abs=1.5)


def test_it_learns_to_match_letters_that_it_never_saw(tmp_path):
    seen, unseen = (
        guidedmorph.generate(purpose="mammography", pairs=pairs, seed=seed, out=tmp_path / str(seed))
        for seed, pairs in ((1, 30), (2, 8))
    )
    model = guidedmorph.train(seen, out=tmp_path / "run", purpose="mammography", steps=120, changes=TINY)
    protocol = MatcherProtocol(Entrants({"tiny": model}))
    outcomes = [protocol.outcomes(row) for row in read_manifest(unseen)]

    def mean(method, measure):
        return np.mean([outcome[method].values[measure] for outcome in outcomes])

    assert mean("tiny", "first_found") > 85 > 50 > mean("tiny, detector alone", "first_found")
    assert mean("tiny", "pairs_rejected") > 90
    assert mean("tiny", "normal_declined") > 70


def test_pretrained_weights_are_taken_by_name_or_refused(tmp_path):
    detector, path = Detector(8, 1, [1.0]), str(tmp_path / "weights.safetensors")
    save_file({"conv1.weight": torch.ones(8, 3, 7, 7), "fc.bias": torch.zeros(9)}, path)
    pretrained_weights(path, detector)
    assert (detector.conv1.weight == 1).all()
    with pytest.raises(InputError, match="do not fit"):
        pretrained_weights(path, Detector(4, 1, [1.0]))


def test_with_no_click_the_mass_leads_and_no_place_is_listed_twice():
    made = mammogram_pair(512)
    pairs = guidedmorph.Mammograms(made.cc, made.mlo).pairs()["pairs"]
    assert (pairs[0]["cc"]["x"], pairs[0]["cc"]["y"]) == pytest.approx(made.cc_mass_xy, abs=6)
    for view in ("cc", "mlo"):
        assert len({(pair[view]["x"], pair[view]["y"]) for pair in pairs}) == len(pairs)
