"""Scores `kernel.explain` on the cases, with no GPU, against recording.csv."""

import argparse
import os
import time
from dataclasses import dataclass

import counters
import pandas as pd
from cases import CASES, Case

import kernellab as kl


@dataclass(frozen=True)
class Answer:
    """What `explain` said of a case. If it raised an error, the bottleneck is "failed" and the numbers are NaN."""

    case: Case
    seconds: float
    bottleneck: str = "failed"
    estimate_us: float = float("nan")
    flops: float = float("nan")
    lane_efficiency: float = float("nan")
    advice: tuple[str, ...] = ()


def explain(case):
    kernel, args = case.prepare()
    start = time.perf_counter()
    try:
        result = kernel.explain(*args, arch="sm_90")
    except kl.KernelLabError as error:
        print(f"{case.name}: {type(error).__name__}: {error}")
        return Answer(case, time.perf_counter() - start)
    seconds = time.perf_counter() - start
    codes = tuple(dict.fromkeys(advice.code for advice in result.advice))
    return Answer(case, seconds, result.bottleneck, result.estimate_us, result.flops, result.lane_efficiency, codes)


def print_heading(recording):
    heading = f"{'case':<25}{'intended':<10}{'explain':<10}{'est. µs':>9}"
    heading += f"{'FLOPs':>11}{'formula':>11}{'lanes':>6}{'s':>6}"
    if recording:
        heading += f" | {'counters':<10}{'µs':>9}{'FLOPs':>11}{'lanes':>6}"
    print(f"{heading} | advice")


def print_answer(answer, recording):
    case = answer.case
    name = f"{case.name}*" if case.held_out else case.name
    formula = "-" if case.flops is None else f"{case.flops:.4g}"
    line = f"{name:<25}{case.intended:<10}{answer.bottleneck:<10}{answer.estimate_us:9.1f}"
    line += f"{answer.flops:11.4g}{formula:>11}{answer.lane_efficiency:6.2f}{answer.seconds:6.1f}"
    if case.name in recording:
        row = recording[case.name]
        line += f" | {counters.bottleneck(row):<10}{row.time_us:9.1f}"
        line += f"{counters.flops(row):11.4g}{counters.lane_efficiency(row):6.2f}"
    print(f"{line} | {', '.join(answer.advice)}", flush=True)


def print_share(title, passed, bar):
    """`passed` says for each case's name whether it passed."""
    count = passed.sum()
    print(f"  {title}: {count} of {len(passed)}, {count / len(passed):.0%} (the bar is {bar})")
    misses = list(passed.index[~passed])
    if misses:
        print(f"    Not: {', '.join(misses)}")


def compared(answers, recording):
    """A row for each case: the estimate's error, and whether it meets each bar."""
    rows = {}
    for answer in answers:
        name = answer.case.name
        row = recording[name]
        ratio = answer.estimate_us / row.time_us
        true_flops = counters.flops(row) if answer.case.flops is None else answer.case.flops
        lanes = counters.lane_efficiency(row)
        rows[name] = {
            "error": float("inf") if pd.isna(ratio) else abs(ratio - 1),
            "agrees": answer.bottleneck == counters.bottleneck(row),
            "agrees_strictly": answer.bottleneck == counters.bottleneck(row, l2_gives_way=False),
            "near": 1 / 1.5 <= ratio <= 1.5,
            "flops": abs(answer.flops - true_flops) <= 0.02 * true_flops,
            "lanes": abs(answer.lane_efficiency - lanes) <= 0.1,
            "lanes_between": lanes - 0.1 <= answer.lane_efficiency <= counters.unpredicated_lane_efficiency(row) + 0.1,
        }
    return pd.DataFrame.from_dict(rows, orient="index")


def print_figures(title, answers, recording):
    table = compared(answers, recording)
    print(f"\n{title}")
    print_share("The bottleneck agrees with the counters", table.agrees, "85%")
    print(f"    If L2 does not give way to DRAM: {table.agrees_strictly.sum()}")
    print(f"  The estimate's median error: {table.error.median():.1%} (the bar is 20%, and the aim 10%)")
    print_share("The estimate is within a factor of 1.5", table.near, "80%")
    print_share("FLOPs are within 2% of the formula, or of the counters if there is none", table.flops, "all")
    print_share("Lane efficiency is within 0.1", table.lanes, "all")
    print(f"    Of that counter, or up to the one that ignores predicates: {table.lanes_between.sum()}")
    for answer in answers:
        if answer.case.name.startswith("matmul") and answer.case.sizes["n"] == 2048:
            print(f"  Explaining {answer.case.name} at 2048² took {answer.seconds:.1f} s (the bar is 15 s)")


def print_pairs(answers, recording):
    """A pair counts if the advice is given, and if following it makes the recorded time at least 5% shorter."""
    paired = [answer for answer in answers if answer.case.pair and answer.case.pair.after in recording]
    if not paired:
        return
    print("\nAdvice, and the recorded speed-up from following it")
    shown = set()
    for answer in sorted(paired, key=lambda answer: answer.case.pair.advice):
        before, pair = answer.case.name, answer.case.pair
        before_us, after_us = recording[before].time_us, recording[pair.after].time_us
        given = pair.advice in answer.advice
        if given and after_us <= 0.95 * before_us:
            shown.add(pair.advice)
        verdict = "given" if given else "not given"
        print(f"  {pair.advice:<18}{verdict:<11}{before_us / after_us:7.2f}x  {before} -> {pair.after}")
    lacking = {case.pair.advice for case in CASES if case.pair} - shown
    print(f"  Kinds of advice with no pair here in which it is given and helps: {', '.join(sorted(lacking)) or 'none'}")


def choose_cases():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="the cases to run; by default, all that are not held out")
    parser.add_argument("--held-out", action="store_true", help="run held-out cases too, marked with *")
    options = parser.parse_args()
    by_name = {case.name: case for case in CASES}
    for name in options.names:
        if name not in by_name:
            parser.error(f"there is no case {name}. The cases are: {', '.join(by_name)}")
        if by_name[name].held_out and not options.held_out:
            parser.error(f"{name} is held out. Add --held-out once the model is finished")
    if options.names:
        return [by_name[name] for name in dict.fromkeys(options.names)]
    return [case for case in CASES if options.held_out or not case.held_out]


def read_recording():
    """The rows by the case's name."""
    return {row.name: row for row in pd.read_csv(counters.RECORDING).itertuples()}


def main():
    os.environ.update(KERNELLAB_DEVICE="cpu", KERNELLAB_ARCH="sm_90", KERNELLAB_JOURNAL="off")
    cases, recording = choose_cases(), read_recording()
    print("`intended` is the author's intention, and not a measurement.")
    print_heading(recording)
    answers = []
    for case in cases:
        answers.append(explain(case))
        print_answer(answers[-1], recording)

    recorded = [answer for answer in answers if answer.case.name in recording]
    if not recorded:
        print("\nThese cases have no recording to compare with. Run record.py on an H100 to make one.")
        return
    row = recording[recorded[0].case.name]
    print(f"\nRecorded on {row.gpu}, with driver {row.driver}.\n{counters.RULE}")
    development = [answer for answer in recorded if not answer.case.held_out]
    held_out = [answer for answer in recorded if answer.case.held_out]
    if development:
        print_figures("Cases for development", development, recording)
    if held_out:
        print_figures("Held-out cases", held_out, recording)
    if development and held_out:
        print_figures("Both together", recorded, recording)
    print_pairs(recorded, recording)


if __name__ == "__main__":
    main()
