"""The twin of mamba.lua. Its recurrence is one masked product over the sequence, which suits short ones."""
import math

import torch
import torch.nn.functional as F
from torch import nn

from .training import training_step


def rotate(u, cos, sin):
    """Turns the leading pairs of u [B, H, L, N] by angles [B, H, L, A]. The pairs come apart, alike in q and k."""
    width = 2 * cos.size(-1)
    even, odd = u[..., :width].unflatten(-1, (-1, 2)).unbind(-1)
    return torch.cat([even * cos - odd * sin, even * sin + odd * cos, u[..., width:]], -1)


class Block(nn.Module):
    def __init__(self, shape):
        super().__init__()
        inner, heads = 2 * shape.width, 2 * shape.width // shape.head
        self.widths = [inner, inner, shape.state, shape.state, heads, heads, heads, shape.state // 4]
        self.norm = nn.RMSNorm(shape.width)
        self.in_proj = nn.Linear(shape.width, sum(self.widths), bias=False)
        self.dt_bias = nn.Parameter(torch.full((heads,), -4.0))
        self.b_norm, self.c_norm = (nn.RMSNorm(shape.state, eps=1e-5) for _ in range(2))
        self.b_bias, self.c_bias = (nn.Parameter(torch.ones(heads, 1, shape.state)) for _ in range(2))
        self.d = nn.Parameter(torch.ones(heads, 1, 1))
        self.out_proj = nn.Linear(inner, shape.width, bias=False)

    def forward(self, u):
        z, x, b, c, dt, rate, trap, angle = self.in_proj(self.norm(u)).split(self.widths, -1)
        dt, rate = F.softplus(dt + self.dt_bias).mT, rate.mT  # [B, H, L]
        adt = -(rate.relu() + 1 / (1 - rate.clamp(max=0))).clamp(min=1e-4) * dt
        theta = (math.pi * angle.tanh().unsqueeze(1) * dt.unsqueeze(-1)).cumsum(2)
        cos, sin = theta.cos(), theta.sin()
        q = rotate(self.c_norm(c).unsqueeze(1) + self.c_bias, cos, sin)
        k = rotate(self.b_norm(b).unsqueeze(1) + self.b_bias, cos, sin)
        v = x.unflatten(-1, (dt.size(1), -1)).transpose(1, 2)
        current = trap.mT.sigmoid() * dt
        inflow = current + F.pad((dt - current)[..., 1:], (0, 1))
        total = adt.cumsum(-1)
        decay = (total.unsqueeze(-1) - total.unsqueeze(-2)).tril().exp().tril(-1)
        y = (q @ k.mT * (decay * inflow.unsqueeze(-2) + current.diag_embed())) @ v + self.d * v
        return u + self.out_proj(y.transpose(1, 2).flatten(2) * F.silu(z))


class Mamba(nn.Sequential):
    def __init__(self, shape):
        tokens, head = nn.Embedding(shape.vocabulary, shape.width), nn.Linear(shape.width, shape.vocabulary, bias=False)
        head.weight = nn.init.normal_(tokens.weight, std=0.02)
        super().__init__(tokens, *(Block(shape) for _ in range(shape.blocks)), nn.RMSNorm(shape.width), head)


def make_step(shape, prepare):
    return training_step(Mamba(shape), shape, prepare)
