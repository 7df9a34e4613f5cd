"""The twin of models/recurrent.lua."""
from torch import nn


class Recurrent(nn.Module):
    def __init__(self, cell, shape):
        super().__init__()
        self.tokens = nn.Embedding(shape.vocabulary, shape.width)
        self.layers = cell(shape.width, shape.hidden, batch_first=True)
        self.head = nn.Linear(shape.hidden, shape.vocabulary)

    def forward(self, ids):
        return self.head(self.layers(self.tokens(ids))[0])
