"""Each device against what an H100 gave for TMA, `wgmma` and copies within a cluster."""

import numpy as np
import pytest

from tests.hopper.recorded import CASES, RECORDING

TOLERANCES = {"uint8": 0, "float32": 1e-5, "float16": 1e-3}


@pytest.mark.parametrize("name", CASES)
def test_a_launch_gives_what_it_gave_on_an_h100(device, name):
    with np.load(RECORDING) as recording:
        theirs = recording[name]
    tolerance = TOLERANCES[theirs.dtype.name]
    np.testing.assert_allclose(CASES[name](), theirs, rtol=tolerance, atol=tolerance)
