"""The twin of cnn.lua."""
import torch
from torch import nn

from .training import training_step


def make_step(shape, prepare):
    features = shape.second * (shape.side // 4) ** 2
    model = nn.Sequential(
        nn.Conv2d(1, shape.first, 3, padding=1), nn.ReLU(), nn.MaxPool2d(2),
        nn.Conv2d(shape.first, shape.second, 3, padding=1), nn.ReLU(), nn.MaxPool2d(2),
        nn.Flatten(), nn.Linear(features, shape.hidden), nn.ReLU(), nn.Linear(shape.hidden, shape.classes),
    )
    return training_step(model.to(memory_format=torch.channels_last), shape, prepare)
