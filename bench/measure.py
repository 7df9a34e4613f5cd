"""The twin of measure.lua, for any package of peers/: measure.py PEER PROGRAM NAME=SIZE,... DEVICE THREADS SECONDS MODE

The package's `make_step` sets its library up, and returns the step of its twin of the program."""
import importlib
import statistics
import sys
import time
from types import SimpleNamespace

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


def main(peer, program, sizes, device, threads, seconds, mode):
    pairs = (size.split("=") for size in sizes.split(","))
    shape = SimpleNamespace(**{name: int(value) if value.isdigit() else value for name, value in pairs})
    twin = importlib.import_module(f"peers.{peer}.{program}")
    step = importlib.import_module(f"peers.{peer}").make_step(twin, shape, device, int(threads), mode)
    step()
    time_steps(step, float(seconds) / 2)
    print(f"seconds={statistics.median(time_steps(step, float(seconds))):.12f} peakKib={peak_kib()}")


if __name__ == "__main__":
    main(*sys.argv[1:])
