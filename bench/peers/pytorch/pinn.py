"""The twin of pinn.lua. torch.compile cannot differentiate its own backward pass, so it gets the derivatives from
torch.func, as one forward computation. Without it, torch.autograd.grad is the faster."""
import math

import torch
from torch import func, nn

from .minimize import minimize

VISCOSITY = 0.1


def make_step(shape, prepare):
    network = nn.Sequential(
        nn.Linear(2, shape.width), nn.Tanh(),
        nn.Linear(shape.width, shape.width), nn.Tanh(),
        nn.Linear(shape.width, shape.width), nn.Tanh(),
        nn.Linear(shape.width, 1),
    )

    def random_batch():
        return 2 * torch.rand(shape.batch, 1) - 1, torch.rand(shape.batch, 1)

    def solution(x, t):
        start = -2 * VISCOSITY * math.pi * (math.pi * x).sin() / (1.1 - (math.pi * x).cos())
        return start + t * (1 - x**2) * network(torch.cat([x, t], 1))

    def by_autograd(x, t):
        x, t = x.detach().requires_grad_(), t.detach().requires_grad_()
        u = solution(x, t)
        ux, ut = torch.autograd.grad(u.sum(), (x, t), create_graph=True)
        uxx, = torch.autograd.grad(ux.sum(), x, create_graph=True)
        return ((ut + u * ux - VISCOSITY * uxx) ** 2).mean()

    def by_transforms(x, t):
        def slopes(x):
            u, pull_back = func.vjp(solution, x, t)
            ux, ut = pull_back(torch.ones_like(u))
            return ux.sum(), (u, ux, ut)

        uxx, (u, ux, ut) = func.grad(slopes, has_aux=True)(x)
        return ((ut + u * ux - VISCOSITY * uxx) ** 2).mean()

    loss_of = by_transforms if prepare is torch.compile else by_autograd
    return minimize(torch.optim.Adam(network.parameters(), fused=True), prepare, random_batch, loss_of)
