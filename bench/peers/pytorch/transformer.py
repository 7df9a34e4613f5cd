"""The twin of transformer.lua."""
import torch

from .gpt import Gpt
from .training import training_step


def make_step(shape, prepare):
    if hasattr(shape, "precision"):
        torch.set_float32_matmul_precision("high")  # TF32, which keeps as many bits as f16
    return training_step(Gpt(shape), shape, prepare)
