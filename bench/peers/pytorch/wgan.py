"""The twin of wgan.lua. torch.compile cannot differentiate its own backward pass, so the penalty stays eager."""
import torch
from torch import nn

PENALTY = 10


def make_step(shape, prepare):
    width, wide, quarter = shape.width, 2 * shape.width, shape.side // 4
    generator = nn.Sequential(
        nn.ConvTranspose2d(shape.latent, wide, quarter), nn.BatchNorm2d(wide), nn.ReLU(),
        nn.ConvTranspose2d(wide, width, 4, 2, 1), nn.BatchNorm2d(width), nn.ReLU(),
        nn.ConvTranspose2d(width, 1, 4, 2, 1), nn.Tanh(),
    )
    critic = nn.Sequential(
        nn.Conv2d(1, width, 4, 2, 1), nn.LeakyReLU(0.2),
        nn.Conv2d(width, wide, 4, 2, 1), nn.InstanceNorm2d(wide, affine=True), nn.LeakyReLU(0.2),
        nn.Flatten(), nn.Linear(wide * quarter * quarter, 1),
    )
    options = dict(lr=1e-4, betas=(0.0, 0.9), fused=True)
    forging, judging = (torch.optim.Adam(model.parameters(), **options) for model in (generator, critic))
    real = 2 * torch.rand(shape.batch, 1, shape.side, shape.side) - 1
    forge, judge = prepare(generator), prepare(critic)

    def step():
        fake = forge(torch.randn(len(real), shape.latent, 1, 1, device=real.device))
        mixed = real.lerp(fake.detach(), torch.rand(len(real), 1, 1, 1, device=real.device)).requires_grad_()
        slope, = torch.autograd.grad(critic(mixed).sum(), mixed, create_graph=True)
        penalty = ((slope.flatten(1).norm(dim=1) - 1) ** 2).mean()
        loss = judge(fake.detach()).mean() - judge(real).mean() + PENALTY * penalty
        judging.zero_grad()
        loss.backward()
        judging.step()

        forging.zero_grad()
        critic.requires_grad_(False)
        (-judge(fake).mean()).backward()
        critic.requires_grad_(True)
        forging.step()
        return loss.item()

    return step
