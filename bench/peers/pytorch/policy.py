"""The twin of policy.lua."""
import torch
from torch import nn

from .inference import inference_step


def make_step(shape, prepare):
    model = nn.Sequential(
        nn.Linear(shape.inputs, shape.hidden), nn.ReLU(),
        nn.Linear(shape.hidden, shape.hidden), nn.ReLU(),
        nn.Linear(shape.hidden, shape.actions),
    )
    return inference_step(model, prepare, torch.randn(shape.batch, shape.inputs))
