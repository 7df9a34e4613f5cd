"""The twin of measure.lua: measure.py PROGRAM NAME=SIZE,... DEVICE THREADS SECONDS eager|compiled"""
import importlib
import statistics
import sys
import time
from types import SimpleNamespace

import torch

from resident import peak_kib

LEAST_BURST = 1e-3


def time_steps(step, duration):
    times, burst, finish = [], 1, time.perf_counter() + duration
    while True:
        start = time.perf_counter()
        for _ in range(burst):
            result = step()
        elapsed = time.perf_counter() - start
        assert result == result, "the step gave NaN"
        times.append(elapsed / burst)
        if elapsed < LEAST_BURST:
            burst *= 2
        if start > finish:
            return times


def main(program, sizes, device, threads, seconds, mode):
    pairs = (size.split("=") for size in sizes.split(","))
    shape = SimpleNamespace(**{name: int(value) if value.isdigit() else value for name, value in pairs})
    torch.set_num_threads(int(threads))
    torch.manual_seed(1)
    prepare = torch.compile if mode == "compiled" else lambda function: function
    with torch.device("cpu" if device == "cpu" else "cuda"):
        step = importlib.import_module(f"workloads.{program}").make_step(shape, prepare)
    step()
    time_steps(step, float(seconds) / 2)
    print(f"seconds={statistics.median(time_steps(step, float(seconds))):.12f} peakKib={peak_kib()}")


if __name__ == "__main__":
    main(*sys.argv[1:])
