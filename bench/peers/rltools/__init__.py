"""The twins in RLtools, whose Python package compiles its C++ for this processor and the system's BLAS."""


def make_step(twin, shape, _device, _threads, _mode):
    return twin.make_step(shape)
