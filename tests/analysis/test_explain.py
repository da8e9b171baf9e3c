import json
import pickle
from functools import cache
from pathlib import Path

import numpy as np
import pytest

import kernellab as kl
from kernellab import targets
from kernellab.devices.cpu.device import CpuDevice

SOURCE = Path(__file__).with_name("explained.cu")
BLOCKS, THREADS = 2112, 256  # two full waves of an H100
X = np.zeros(BLOCKS * THREADS, "float32")


@cache
def module(device_kind):
    return kl.compile(SOURCE)


@pytest.fixture(autouse=True)
def slow_cpu(monkeypatch):
    """So that few blocks are counted."""
    monkeypatch.setattr(CpuDevice, "instructions_per_second", 3e5)
    monkeypatch.setattr("kernellab.jobs.counting._RECORDED_REQUESTS", 5000)


@pytest.fixture
def explain(device):
    def run(name, n=0, grid=BLOCKS, block=THREADS, x=X, **options):
        return module(device.kind)[name][grid, block].explain(x, np.zeros_like(x), n, max_seconds=0.01, **options)

    return run


def line_of(text):
    return next(number for number, line in enumerate(SOURCE.read_text().split("\n"), 1) if text in line)


@pytest.mark.parametrize(
    ("name", "options", "bottleneck", "advice", "where"),
    [
        ("copy", {"cache": "cold", "grid": 4 * BLOCKS, "x": np.tile(X, 4)}, "dram", None, "KERNEL(copy)"),
        ("copy", {"grid": 2}, "launch", None, None),
        ("copy", {"grid": 8 * BLOCKS, "block": 32}, "launch", "small-blocks", None),
        ("polynomial", {"n": 1024}, "fp32", None, "a * a + 0.25f, b"),
        ("polynomial", {"n": 16384, "grid": 1}, "grid", "few-blocks", None),
        ("in_double", {"n": 1024}, "fp64", "double-precision", "a * a + 0.25, b"),
        ("sines", {"n": 256}, "special", None, "__sinf"),
        ("one_lane", {"n": 1024}, "fp32", "divergence", None),
        ("columns", {"n": 64}, "shared", "bank-conflict", "sum += tile"),
        ("one_counter", {}, "atomics", "contention", "KERNEL(one_counter)"),
        ("first_block_works", {"n": 20000}, "imbalance", "imbalance", "blockIdx.x == 0"),
    ],
)
def test_it_names_the_bottleneck_its_line_and_the_remedy(explain, name, options, bottleneck, advice, where):
    result = explain(name, **options)
    assert result.bottleneck == bottleneck
    assert [item.code for item in result.advice[:1]] == ([advice] if advice else [])
    if where:
        assert result.lines.loc[result.lines.share.idxmax(), "line"] == line_of(where)
    assert result.lines.share.sum() == pytest.approx(1)
    assert result.limits.least_us.max() < result.estimate_us


def test_flops_bytes_lanes_and_waves_are_those_of_the_whole_launch(explain, device):
    result = explain("polynomial", 100)
    assert result.flops == pytest.approx(X.size * 4 * 100, rel=0.02)
    assert result.dram_bytes == pytest.approx(2 * X.nbytes, rel=0.02)
    assert result.lane_efficiency == pytest.approx(1, abs=0.02)
    assert result.waves == BLOCKS / (8 * device.target.sm_count)
    assert explain("one_lane", 1024).lane_efficiency == pytest.approx(1 / 32, abs=0.02)
    assert explain("in_double", 100).flops_by_precision == {"fp64": pytest.approx(X.size * 4 * 100, rel=0.02)}
    assert explain("tensor_tile", 16, 1, 32).flops_by_precision == {"tensor": 2 * 16**3}


def test_a_sample_is_said_to_be_one_in_the_headline(cpu):
    result = module("cpu").polynomial[BLOCKS, THREADS].explain(X, X.copy(), 1024)
    assert result.sampled
    assert repr(result).split("\n")[1].startswith("Going by a sample of its blocks, limited by single-precision")


def test_a_stride_moves_whole_sectors(explain):
    result = explain("strided", 8, x=np.zeros(8 * X.size, "float32"), cache="cold")
    assert result.dram_bytes == pytest.approx(9 * X.nbytes, rel=0.02)
    assert result.advice[0][:2] == ("uncoalesced", line_of("KERNEL(strided)"))
    assert explain("strided", 0).dram_bytes == pytest.approx(X.nbytes, rel=0.02)  # all read x[0]


def test_another_gpu_has_its_own_peaks_and_no_time_from_this_one(explain):
    result = explain("in_double", 256, arch="sm_75")
    t4 = targets.named("sm_75")
    instructions = result.limits.set_index("resource").amount["fp64"]
    assert instructions == pytest.approx(X.size / 32 * 2 * 256, rel=0.02)
    assert result.estimate_us == pytest.approx(16 * instructions / t4.sm_count / t4.peaks.clock_mhz, rel=0.1)
    assert result.timing.source == "unmeasured"
    assert "Tesla T4" in repr(result)


def test_the_estimate_ignores_the_time_and_a_time_that_it_cannot_explain_gets_no_cause(cpu, plant):
    kernel, args = module("cpu").copy[64, THREADS], (X, X.copy(), 0)
    alone = kernel.explain(*args)
    plant(kernel, args, 900.0)
    timed = kernel.explain(*args)
    assert (timed.timing.source, timed.timing.median_us) == ("recorded", 900.0)
    assert timed.estimate_us == pytest.approx(alone.estimate_us, rel=0.2)  # the journal's GPU has 99 SMs
    assert repr(timed).split("\n")[1].startswith("The model does not explain this kernel's time")


def test_it_changes_nothing_and_raises_a_fault(device):
    y = device.xp.zeros(64, "float32")
    kernel = module(device.kind).copy
    kernel[1, 64].explain(device.xp.ones(64, "float32"), y, 0)
    assert not y.any()
    with pytest.raises(kl.KernelFault, match="x"):
        kernel[2, 64].explain(y, device.xp.zeros(128, "float32"), 0)
    assert "the grid is empty" in repr(kernel[0, 64].explain(y, y, 0))


def test_it_displays_pickles_and_compares(explain):
    slow, fast = explain("in_double", 256), explain("polynomial", 256)
    assert repr(pickle.loads(pickle.dumps(slow))) == repr(slow)
    json.dumps(slow.to_json(), allow_nan=False)
    assert "i &lt; n" in slow._repr_html_()
    assert slow.plot().axes[0].get_xscale() == "log"
    changes = kl.compare({"<double>": slow, "float": fast})
    assert "The limit moved from double-precision arithmetic to single-precision arithmetic." in repr(changes)
    assert "&lt;double&gt;" in changes._repr_html_()
    assert changes.table.bottleneck.tolist() == ["fp64", "fp32"]
    with pytest.raises(kl.LaunchError, match="explanations"):
        kl.compare({"one": slow, "other": fast.timing})


def test_it_runs_in_the_worker(with_worker):
    result = module(with_worker.kind).polynomial[2, 64].explain(X, X.copy(), 100)
    assert result.flops == pytest.approx(128 * 4 * 100, rel=0.02)
    assert (result.timing.source, result.not_isolated) == ("measured", None)


def test_a_sweep_has_estimates_only_if_asked_and_they_are_never_times(cpu, journal):
    kernel, args = module("cpu").copy.configure(size="x.size"), (X, X.copy(), 0)
    space = {"block": [32, 256, 2048]}
    assert kernel.tune(*args, space=space).table.estimate_us.isna().all()
    sweep = kernel.tune(*args, space=space, estimate=True)
    small, good, invalid = sweep.table.estimate_us
    assert small > 2 * good
    assert np.isnan(invalid)
    assert sweep.table.median_us.isna().all()
    assert "nothing was measured; the lowest estimate is" in repr(sweep)
    assert "Estimated time" in sweep.plot().axes[0].get_title()
    assert not journal.exists()


def test_a_lab_with_no_times_sweeps_estimates(cpu):
    lab = module("cpu").copy.configure(size="x.size").lab(X, X.copy(), 0, space={"block": [32, 256]})
    lab.start_sweep()
    lab.wait()
    assert lab.sweep.table.estimate_us.notna().all()
    assert "unmeasured, estimated at" in repr(lab)


def test_profile_follows_a_long_loop_to_its_end(device):
    table = module(device.kind).late_store[1, 32].profile(X, X.copy(), 100_000).table.set_index("op")
    assert table.requests.to_dict() == {"load": 100_000, "store": 1}
    assert table.transactions.to_dict() == {"load": 400_000, "store": 32}


def test_profile_knows_which_loads_the_assembler_merges(device):
    table = module(device.kind).neighbours[1, 256].profile(X, X.copy(), 0).table
    assert table.query("space == 'shared' and op == 'load'")[["requests", "transactions"]].sum().tolist() == [8, 32]


@pytest.mark.parametrize(("row_length", "ways"), [(64, 8), (72, 1)])
def test_profile_sees_the_bank_conflicts_of_wmma(device, row_length, ways):
    table = module(device.kind).tensor_tile[1, 32].profile(X, X.copy(), row_length).table
    loads = table.query("space == 'shared' and op == 'load'")
    assert (loads.transactions.sum(), loads.ideal.sum()) == (8 * ways, 8)
