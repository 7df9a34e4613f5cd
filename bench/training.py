"""The twin of training.lua."""
import itertools

import torch
import torch.nn.functional as F

BATCHES = 16


def training_step(model, shape, prepare):
    """`prepare` is torch.compile, or returns its argument."""
    def random_ids():
        return torch.randint(shape.vocabulary, (shape.batch, shape.context))

    def random_batch():
        if not hasattr(shape, "side"):
            return random_ids(), random_ids()
        images = torch.rand(shape.batch, 1, shape.side, shape.side).to(memory_format=torch.channels_last)
        return images, torch.randint(shape.classes, (shape.batch,))

    batches = itertools.cycle([random_batch() for _ in range(BATCHES)])
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-3, fused=True)

    @prepare
    def loss_of(inputs, labels):
        return F.cross_entropy(model(inputs).flatten(0, -2), labels.flatten())

    def step():
        optimizer.zero_grad()
        loss = loss_of(*next(batches))
        loss.backward()
        optimizer.step()
        return loss.item()

    return step
