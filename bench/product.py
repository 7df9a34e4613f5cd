"""The twin of product.lua."""
import torch


def product_step(size, dtype, prepare):
    x, weight = torch.randn(2, size, size, dtype=dtype)
    multiply = prepare(lambda: x @ weight.T)
    return lambda: multiply()[0, 0].item()
