"""The twin of training.lua."""
import torch
import torch.nn.functional as F

from .minimize import minimize


def training_step(model, shape, prepare):
    """`prepare` is torch.compile, or returns its argument."""
    def random_ids():
        return torch.randint(shape.vocabulary, (shape.batch, shape.context))

    def random_batch():
        if not hasattr(shape, "side"):
            return random_ids(), random_ids()
        images = torch.rand(shape.batch, 1, shape.side, shape.side).to(memory_format=torch.channels_last)
        return images, torch.randint(shape.classes, (shape.batch,))

    def loss_of(inputs, labels):
        return F.cross_entropy(model(inputs).flatten(0, -2), labels.flatten())

    return minimize(torch.optim.AdamW(model.parameters(), lr=1e-3, fused=True), prepare, random_batch, loss_of)
