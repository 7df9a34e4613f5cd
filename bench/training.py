"""The twin of training.lua."""
import itertools

import torch
import torch.nn.functional as F

BATCHES = 16


def training_step(model, shape, prepare):
    """`prepare` is torch.compile, or returns its argument."""
    def random_ids():
        return torch.randint(shape.vocabulary, (shape.batch, shape.context))

    batches = itertools.cycle([(random_ids(), random_ids()) for _ in range(BATCHES)])
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-3, fused=True)

    @prepare
    def loss_of(ids, labels):
        return F.cross_entropy(model(ids).flatten(0, 1), labels.flatten())

    def step():
        optimizer.zero_grad()
        loss = loss_of(*next(batches))
        loss.backward()
        optimizer.step()
        return loss.item()

    return step
