"""The twin of add.lua."""
import torch


def make_step(shape, _prepare):
    a, b = torch.randn(shape.batch), torch.randn(shape.batch)

    def step():
        _ = a + b

    return step
