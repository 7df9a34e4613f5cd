"""The twin of recurrent.lua."""
from torch import nn

from .training import training_step


class Recurrent(nn.Module):
    def __init__(self, shape):
        super().__init__()
        self.tokens = nn.Embedding(shape.vocabulary, shape.width)
        self.layers = getattr(nn, shape.cell)(shape.width, shape.hidden, batch_first=True)
        self.head = nn.Linear(shape.hidden, shape.vocabulary)

    def forward(self, ids):
        return self.head(self.layers(self.tokens(ids))[0])


def make_step(shape, prepare):
    return training_step(Recurrent(shape), shape, prepare)
