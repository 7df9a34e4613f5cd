"""The twin of moe.lua."""
import torch
import torch.nn.functional as F
from torch import nn

from .gpt import Gpt
from .training import training_step


class MoE(nn.Module):
    """The twin of nn.MoE: each expert takes the tokens that chose it."""

    def __init__(self, width, hidden, experts, top_k):
        super().__init__()
        self.top_k = top_k
        self.router = nn.Linear(width, experts, bias=False)
        self.up = nn.ModuleList(nn.Linear(width, 2 * hidden, bias=False) for _ in range(experts))
        self.down = nn.ModuleList(nn.Linear(hidden, width, bias=False) for _ in range(experts))
        self.register_buffer("routing_bias", torch.zeros(experts))

    def forward(self, x):
        tokens = x.flatten(0, -2)
        logits = self.router(tokens)
        chosen = (logits.detach() + self.routing_bias).topk(self.top_k).indices
        gate = logits.gather(-1, chosen).softmax(-1)
        y = torch.zeros_like(tokens)
        for expert, (up, down) in enumerate(zip(self.up, self.down)):
            rows, ranks = torch.where(chosen == expert)
            first, second = up(tokens.index_select(0, rows)).chunk(2, -1)
            y.index_add_(0, rows, down(F.silu(first) * second) * gate[rows, ranks, None])
        loads = chosen.flatten().bincount(minlength=len(self.up)).float()
        self.routing_bias -= 1e-3 * (loads - loads.mean()).sign()
        return y.view_as(x)


def make_step(shape, prepare):
    model = Gpt(shape)
    for block in model.blocks:
        block.mlp = nn.Sequential(nn.LayerNorm(shape.width), MoE(shape.width, shape.hidden, shape.experts, shape.chosen))
    return training_step(model, shape, prepare)
