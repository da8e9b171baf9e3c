"""Runs notebooks within what Binder gives: a minute each, and 1 GB of memory."""

import subprocess
import sys
import time

import psutil

for notebook in sys.argv[1:]:
    start, peak = time.monotonic(), 0
    process = psutil.Popen([sys.executable, "-m", "kernellab", "run", notebook], stdout=subprocess.DEVNULL)
    while process.poll() is None:
        try:
            # A container's limit counts a page once, however many processes share it, and so does a sum of PSS.
            processes = (process, *process.children(recursive=True))
            peak = max(peak, sum(each.memory_full_info().pss for each in processes))
        except psutil.NoSuchProcess:
            continue
        time.sleep(0.1)
    seconds = time.monotonic() - start
    print(f"{notebook.rpartition('/')[2]}: {seconds:.0f} s, {peak / 1e6:.0f} MB")
    if process.returncode or seconds > 60 or peak > 1e9:
        sys.exit("That notebook failed, or needs more than Binder has.")
