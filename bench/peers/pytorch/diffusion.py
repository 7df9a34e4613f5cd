"""The twin of diffusion.lua."""
import math

import torch
import torch.nn.functional as F
from torch import nn
from torch.optim.swa_utils import AveragedModel, get_ema_multi_avg_fn

from .minimize import minimize

GROUPS, FREQUENCIES = 8, 16


class Block(nn.Module):
    def __init__(self, width, embedding):
        super().__init__()
        self.first = nn.Sequential(nn.GroupNorm(GROUPS, width), nn.SiLU(), nn.Conv2d(width, width, 3, padding=1))
        self.shift = nn.Linear(embedding, width)
        self.second = nn.Sequential(nn.GroupNorm(GROUPS, width), nn.SiLU(), nn.Conv2d(width, width, 3, padding=1))

    def forward(self, x, embedding):
        return x + self.second(self.first(x) + self.shift(embedding)[:, :, None, None])


class UNet(nn.Module):
    def __init__(self, width, embedding, classes):
        super().__init__()
        wide = 2 * width
        self.time, self.label = nn.Linear(FREQUENCIES, embedding), nn.Embedding(classes, embedding)
        self.embed = nn.Sequential(nn.SiLU(), nn.Linear(embedding, embedding), nn.SiLU())
        self.enter, self.down = nn.Conv2d(1, width, 4, 2, 1), nn.Conv2d(width, wide, 4, 2, 1)
        self.blocks = nn.ModuleList(Block(channels, embedding) for channels in (width, wide, wide, width))
        self.up, self.leave = nn.ConvTranspose2d(wide, width, 4, 2, 1), nn.ConvTranspose2d(width, 1, 4, 2, 1)

    def forward(self, noisy, angles, labels):
        waves = (angles.view(-1, 1) * torch.arange(FREQUENCIES, device=angles.device)).cos()
        embedding = self.embed(self.time(waves) + self.label(labels))
        half = self.blocks[0](self.enter(noisy), embedding)
        quarter = self.blocks[2](self.blocks[1](self.down(half), embedding), embedding)
        return self.leave(self.blocks[3](half + self.up(quarter), embedding))


def make_step(shape, prepare):
    model = UNet(shape.width, shape.embedding, shape.classes)  # channels_last is slower here
    average = AveragedModel(model, multi_avg_fn=get_ema_multi_avg_fn(0.98))

    def random_batch():
        return 2 * torch.rand(shape.batch, 1, shape.side, shape.side) - 1, torch.randint(shape.classes, (shape.batch,))

    def loss_of(images, labels):
        angles, noise = torch.rand(len(images), 1, 1, 1, device=images.device) * math.pi / 2, torch.randn_like(images)
        cos, sin = angles.cos(), angles.sin()
        return F.mse_loss(model(cos * images + sin * noise, angles, labels), cos * noise - sin * images)

    optimizer = torch.optim.Adam(model.parameters(), fused=True)
    return minimize(optimizer, prepare, random_batch, loss_of, lambda: average.update_parameters(model))
