"""Each device against the results that an H100 gave. `python tests/devices/agreement/cases.py` records them again."""

import numpy as np
import pytest

from . import cases


@pytest.mark.parametrize("case", list(cases.all_cases()), ids=lambda case: case.name)
def test_a_kernel_gives_what_it_gave_on_an_h100(case, device):
    if device.arch != "sm_90":
        pytest.skip("these are built for sm_90")
    ours, theirs = case.run(), cases.recording()[case.name]
    wrong = np.flatnonzero(case.mismatches(ours, theirs))
    assert not wrong.size, f"at {wrong[:8]}: {ours[wrong[:8]]}, but the H100 gave {theirs[wrong[:8]]}"
