"""Records each case's time and Nsight Compute's counters in recording.csv. Needs a GPU, CuPy and `ncu`.

With --probes, it records the microbenchmarks in probes.csv instead.

Rows that the file has are kept, so delete it to record all again.
It prints no results, so that the held-out cases stay unseen.
"""

import csv
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import cases
import cupy
import cupyx.profiler
from counters import METRICS, PROBE_RECORDING, RECORDING
from probes import PROBES

LAUNCH_ONLY = "--launch-only"  # how this script runs itself under ncu
ALL, TABLE = (PROBES, PROBE_RECORDING) if "--probes" in sys.argv else (cases.CASES, RECORDING)
KEPT = {row["name"]: row for row in csv.DictReader(TABLE.read_text().splitlines())} if TABLE.exists() else {}
CASES = [case for case in ALL if case.name not in KEPT]


def prepared_cases():
    for case in CASES:
        kernel, args = case.prepare()
        cupy.get_default_memory_pool().free_all_blocks()  # ncu saves all allocated memory before it replays a kernel
        yield case, kernel.configure(checked=False), args


def launch_each_case():
    for _, kernel, args in prepared_cases():
        kernel(*args)  # a warm-up, which loads the kernel and fills the caches
        cupy.cuda.Device().synchronize()
        with cupyx.profiler.profile():
            kernel(*args)
            cupy.cuda.Device().synchronize()


def read_ncu_log(text):
    """A row of ncu's raw page for each profiled launch, in order."""
    rows = csv.DictReader(line for line in text.splitlines() if line.startswith('"'))
    return [row for row in rows if row["ID"]]  # the row with no ID holds the units


def profile_cases():
    with tempfile.TemporaryDirectory() as folder:
        log = Path(folder, "ncu.csv")
        command = ["ncu", "--clock-control", "none", "--cache-control", "none", "--profile-from-start", "off"]
        command += ["--csv", "--page", "raw", "--print-units", "base", "--log-file", str(log)]
        command += ["--metrics", ",".join(METRICS.values()), sys.executable, *sys.argv, LAUNCH_ONLY]
        status = subprocess.run(command, env=os.environ | {"LC_ALL": "C"}).returncode
        text = log.read_text() if log.exists() else ""
    launches = read_ncu_log(text)
    if status != 0 or len(launches) != len(CASES):
        messages = "\n".join(line for line in text.splitlines() if not line.startswith('"'))
        sys.exit(f"ncu profiled {len(launches)} launches for {len(CASES)} cases, with status {status}.\n{messages}")
    return launches


def describe_gpu():
    properties = cupy.cuda.runtime.getDeviceProperties(cupy.cuda.Device().id)
    driver = subprocess.check_output(["nvidia-smi", "--query-gpu=driver_version", "--format=csv,noheader"], text=True)
    return {
        "gpu": properties["name"].decode(),
        "driver": driver.split()[0],
        "sm_count": properties["multiProcessorCount"],
    }


def main():
    os.environ.update(KERNELLAB_DEVICE="cuda", KERNELLAB_WORKER="off", KERNELLAB_JOURNAL="off")
    if LAUNCH_ONLY in sys.argv:
        launch_each_case()
        return

    if not CASES:
        sys.exit(f"{TABLE} has every row already.")

    start = time.perf_counter()
    launches = profile_cases()
    print(f"Profiled {len(launches)} cases in {time.perf_counter() - start:.0f} s.", flush=True)

    gpu, rows = describe_gpu(), []
    for (case, kernel, args), launch in zip(prepared_cases(), launches, strict=True):
        timing = kernel.time(*args)
        row = {"name": case.name, "kernel": launch["Kernel Name"], **gpu}
        row |= {"time_us": round(timing.median_us, 3), "noise": timing.noise, "disturbance": timing.disturbance}
        row |= {column: launch.get(metric, "n/a").replace(",", "") for column, metric in METRICS.items()}
        rows.append(row)

    with TABLE.open("w", newline="") as file:
        writer = csv.DictWriter(file, list(rows[0]), lineterminator="\n")
        writer.writeheader()
        by_name = KEPT | {row["name"]: row for row in rows}
        writer.writerows(by_name[case.name] for case in ALL)
    print(f"Wrote {TABLE} after {time.perf_counter() - start:.0f} s.")

    missing = [metric for column, metric in METRICS.items() if any(row[column] == "n/a" for row in rows)]
    if missing:
        sys.exit(f"ncu gave no value for {', '.join(missing)}.")


if __name__ == "__main__":
    main()
