"""The model against times and Nsight Compute's counters that were recorded on an H100."""

import importlib
from pathlib import Path

import pandas as pd
import pytest

BENCHMARK = Path(__file__).parents[2] / "benchmarks" / "explaining"

pytestmark = pytest.mark.slow


@pytest.fixture
def score(cpu, monkeypatch):
    monkeypatch.setenv("KERNELLAB_ARCH", "sm_90")
    monkeypatch.syspath_prepend(BENCHMARK)
    return importlib.import_module("score")


def test_bottlenecks_estimates_and_advice_agree_with_the_recording(score):
    recording, answers = score.read_recording(), [score.explain(case) for case in score.CASES]
    table = score.compared(answers, recording)
    assert table.agrees.mean() >= 0.85
    assert table.error.median() <= 0.2
    assert table.near.mean() >= 0.8

    pairs = [answer for answer in answers if answer.case.pair and answer.case.pair.advice in answer.advice]
    helped = {
        answer.case.pair.advice
        for answer in pairs
        if recording[answer.case.pair.after].time_us <= 0.95 * recording[answer.case.name].time_us
    }
    assert helped == {code for answer in answers for code in answer.advice}


@pytest.mark.parametrize(
    "name",
    [
        "compute<HALF_FMA, 8>",
        "multiply_matrices",
        "barriers turns=1024",
        "update_shared<int> stride=4 turns=32",
        "strided_ticket kib=0 stride=1 each=4",
        "strided_atomic kib=0 stride=1 each=4",
        "strided_atomic kib=1 stride=33 each=4",
        "strided_read kib=16384 stride=33 each=16",
        "strided_write kib=16384 stride=8 each=16",
    ],
)
def test_a_probe_is_estimated_within_a_quarter(score, name):
    probe = next(probe for probe in importlib.import_module("probes").PROBES if probe.name == name)
    kernel, args = probe.prepare()
    recorded_us = pd.read_csv(BENCHMARK / "probes.csv", index_col="name").time_us[name]
    assert kernel.explain(*args).estimate_us == pytest.approx(recorded_us, rel=0.25)
