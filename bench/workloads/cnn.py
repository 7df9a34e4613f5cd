from types import SimpleNamespace

import torch
from torch import nn
from training import training_step


def make_step(prepare):
    model = nn.Sequential(
        nn.Conv2d(1, 32, 3, padding=1), nn.ReLU(), nn.MaxPool2d(2),
        nn.Conv2d(32, 64, 3, padding=1), nn.ReLU(), nn.MaxPool2d(2),
        nn.Flatten(), nn.Linear(64 * 7 * 7, 128), nn.ReLU(), nn.Linear(128, 10),
    )
    shape = SimpleNamespace(batch=64, image=(1, 28, 28), classes=10)
    return training_step(model.to(memory_format=torch.channels_last), shape, prepare)
