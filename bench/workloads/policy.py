"""The twin of policy.lua."""
import torch
from torch import nn


def make_step(shape, prepare):
    model = nn.Sequential(
        nn.Linear(shape.inputs, shape.hidden), nn.ReLU(),
        nn.Linear(shape.hidden, shape.hidden), nn.ReLU(),
        nn.Linear(shape.hidden, shape.actions),
    )
    observations, decide = torch.randn(shape.batch, shape.inputs), prepare(model.eval())
    torch.set_grad_enabled(False)  # once, which is cheaper than a context around each call
    return lambda: decide(observations).tolist()[0][0]
