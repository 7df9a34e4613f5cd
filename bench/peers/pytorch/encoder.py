"""The twin of encoder.lua. Without gradients, TransformerEncoderLayer runs as one fused call."""
import torch
from torch import nn

from .inference import inference_step

POSITIONS, SEGMENTS, EPSILON = 512, 2, 1e-12


class Encoder(nn.Module):
    def __init__(self, shape):
        super().__init__()
        self.tokens = nn.Embedding(shape.vocabulary, shape.width)
        self.positions = nn.Embedding(POSITIONS, shape.width)
        self.segments = nn.Embedding(SEGMENTS, shape.width)
        self.norm = nn.LayerNorm(shape.width, EPSILON)
        options = dict(dropout=0, activation="gelu", layer_norm_eps=EPSILON, batch_first=True)
        blocks = (nn.TransformerEncoderLayer(shape.width, shape.heads, shape.hidden, **options)
                  for _ in range(shape.blocks))
        self.blocks = nn.Sequential(*blocks)

    def forward(self, ids):
        positions = torch.arange(ids.size(1), device=ids.device)
        x = self.tokens(ids) + self.segments(torch.zeros_like(ids)) + self.positions(positions)
        return self.blocks(self.norm(x)).mean(1)


def make_step(shape, prepare):
    return inference_step(Encoder(shape), prepare, torch.randint(shape.vocabulary, (shape.batch, shape.context)))
