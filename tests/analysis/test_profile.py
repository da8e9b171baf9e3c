import csv
from functools import cache
from pathlib import Path

import numpy as np
import pytest

import kernellab as kl

DATA = Path(__file__).parents[1] / "data"
ROWS = list(csv.DictReader((DATA / "h100_access.csv").read_text().splitlines()))


@cache
def patterns(device_kind):
    return kl.compile(DATA / "access.cu")


def profile_of(device, name, p, grid=64, block=256):
    arrays = device.xp.zeros(1 << 20, "float32"), device.xp.zeros(1 << 20, "float32")
    return patterns(device.kind)[name][grid, block].profile(*arrays, p)


@pytest.mark.parametrize("row", ROWS, ids=lambda row: f"{row['kernel']}-{row['p']}")
def test_totals_equal_the_hardware_counters(device, row):
    grid, block = (tuple(map(int, row[key].split("x"))) for key in ("grid", "block"))
    profile = profile_of(device, row["kernel"], int(row["p"]), grid, block)
    totals = profile.table.groupby(["space", "op"]).sum()
    assert not profile.sampled
    for op in ("load", "store"):
        assert totals.requests["global", op] == int(row[f"{op}_requests"])
        assert totals.transactions["global", op] == int(row[f"{op}_sectors"])
        assert totals.transactions.get(("shared", op), 0) == int(row[f"shared_{op}_wavefronts"])


def test_the_worst_line_is_explained_and_drawn(device):
    profile = profile_of(device, "strided_read", 32)
    sentence = "line 5 reads with a stride of 128 bytes: 32 sectors a request where 4 would do"
    for shown in (repr(profile), profile._repr_html_(), profile.plot().get_suptitle()):
        assert sentence in shown
    assert profile.table.query("op == 'load'").ideal.tolist() == [2048]
    assert "32 wavefronts a request where 1 would do" in profile_of(device, "shared_stride", 32).plot().get_suptitle()


def test_a_large_grid_is_sampled_and_says_so(device, saxpy):
    x, y = np.ones((2, 1 << 22), "float32")
    profile = saxpy.profile(2.0, x, y, x.size)
    assert profile.sampled
    assert "Sampled" in repr(profile)
    assert profile.table.requests.tolist() == [2 * x.size // 32, x.size // 32]
    assert (y == 1).all()
