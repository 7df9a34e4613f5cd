"""The twin of seq2seq.lua."""
import torch
import torch.nn.functional as F
from torch import nn

from .minimize import minimize

PAD = 0


class Translator(nn.Module):
    def __init__(self, shape):
        super().__init__()
        width, heads = shape.width, shape.heads
        options = dict(dim_feedforward=4 * width, dropout=0, activation="gelu", batch_first=True, norm_first=True)
        self.tokens, self.positions = nn.Embedding(shape.vocabulary, width), nn.Embedding(shape.source, width)
        self.encoder = nn.ModuleList(nn.TransformerEncoderLayer(width, heads, **options) for _ in range(2))
        self.norm, self.decoder = nn.LayerNorm(width), nn.TransformerDecoderLayer(width, heads, **options)
        self.head = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, shape.vocabulary))
        self.register_buffer("causal", nn.Transformer.generate_square_subsequent_mask(shape.target - 1))

    def embed(self, ids):
        return self.tokens(ids) + self.positions.weight[: ids.size(1)]

    def forward(self, sources, written):
        x, padding = self.embed(sources), sources == PAD
        for block in self.encoder:
            x = block(x, src_key_padding_mask=padding)
        masks = dict(tgt_mask=self.causal, tgt_is_causal=True, memory_key_padding_mask=padding)
        return self.head(self.decoder(self.embed(written), self.norm(x), **masks))


def make_step(shape, prepare):
    model = Translator(shape)

    def padded(length):
        is_past = torch.arange(length) >= torch.randint(length // 4, length + 1, (shape.batch, 1))
        return torch.randint(1, shape.vocabulary, (shape.batch, length)).masked_fill(is_past, PAD)

    def random_batch():
        return padded(shape.source), padded(shape.target)

    def loss_of(sources, targets):
        logits = model(sources, targets[:, :-1])
        return F.cross_entropy(logits.flatten(0, 1), targets[:, 1:].flatten(), ignore_index=PAD)

    return minimize(torch.optim.Adam(model.parameters(), fused=True), prepare, random_batch, loss_of)
