"""The twin of measure.lua: measure.py WORKLOAD DEVICE THREADS SECONDS eager|compiled"""
import importlib
import math
import re
import statistics
import sys
import time
from pathlib import Path

import torch


def peak_kib():
    return int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1])


def time_steps(step, duration):
    times, finish = [], time.perf_counter() + duration
    while True:
        start = time.perf_counter()
        result = step()
        times.append(time.perf_counter() - start)
        assert not math.isnan(result), "the step gave NaN"
        if start > finish:
            return times


def main(workload, device, threads, seconds, mode):
    torch.set_num_threads(int(threads))
    torch.manual_seed(1)
    prepare = torch.compile if mode == "compiled" else lambda function: function
    with torch.device("cpu" if device == "cpu" else "cuda"):
        step = importlib.import_module(f"workloads.{workload}").make_step(prepare)
    step()
    time_steps(step, float(seconds) / 2)
    warm_kib = peak_kib()
    times = time_steps(step, float(seconds))
    print(f"measured {statistics.median(times):.9f} {peak_kib()} {peak_kib() - warm_kib}")


if __name__ == "__main__":
    main(*sys.argv[1:])
