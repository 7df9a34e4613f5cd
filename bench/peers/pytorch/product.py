"""The twin of product.lua."""
import torch

DTYPES = {"f32": torch.float32, "f16": torch.float16}


def make_step(shape, prepare):
    x = torch.randn(shape.batch, shape.size, dtype=DTYPES[shape.dtype])
    weight = torch.randn(shape.size, shape.size, dtype=x.dtype)
    multiply = prepare(lambda: x @ weight.T)
    return lambda: multiply()[0, 0].item()
