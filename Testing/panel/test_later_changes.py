"""What the panel and the views show stays true as the scene changes around a result."""

import numpy as np
import pytest
import scenes
import slicer


def test_a_rigid_result_is_captioned_as_rigid(panel, scans):
    panel.unfold()
    panel.choose(stopAfterChoice="Shift and turn (rigid)")
    panel.register(*scans)
    assert "Prior, shifted and turned (rigid)" in panel.caption("Red")
