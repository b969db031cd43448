from dataclasses import replace

import numpy as np
import pytest
from PIL import Image
from Testing.mammography.films import phantom

import guidedmorph
from guidedmorph import InputError
from guidedmorph.io.manifest import read_manifest
from guidedmorph.training.evaluation import api
from guidedmorph.training.identity import remembered, scan_digests


@pytest.mark.parametrize("purpose", [None, "mammography-dense"])
def test_with_no_model_the_shipped_one_is_scored_only_on_patients_new_to_it(tmp_path, monkeypatch, purpose):
    lines = ["patient,preset,fixed,moving,fixed_lesions,moving_lesions"]
    for seed in (0, 1):
        for kind in ("cc", "mlo"):
            pixels, (x, y) = getattr(phantom(seed), kind), getattr(phantom(seed), f"{kind}_mass_xy")
            rows, columns = np.indices(pixels.shape)
            Image.fromarray(pixels).save(tmp_path / f"{kind}{seed}.png")
            Image.fromarray(np.uint8(np.hypot(columns - x, rows - y) < 9)).save(tmp_path / f"{kind}{seed}-mass.png")
        lines.append(f"P{seed},mammography,cc{seed}.png,mlo{seed}.png,cc{seed}-mass.png,mlo{seed}-mass.png")
    manifest, model_for = tmp_path / "manifest.csv", api.model_for
    manifest.write_text("\n".join(lines))
    seen = remembered(scan_digests(read_manifest(manifest)[0]))
    monkeypatch.setattr(api, "model_for", lambda name: replace(model_for(name), seen=seen))

    found = guidedmorph.evaluate(manifest, purpose=purpose)
    assert "served to train or validate a model: 1 pairs" in str(found) and not found.failures
    manifest.write_text("\n".join(lines[:2]))
    with pytest.raises(InputError, match="Every patient of the manifest served"):
        guidedmorph.evaluate(manifest, purpose=purpose)
