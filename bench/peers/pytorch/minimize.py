"""The twin of minimize.lua."""
import itertools

BATCHES = 16


def minimize(optimizer, prepare, random_batch, loss_of, after_update=None):
    """`prepare` is torch.compile, or returns its argument."""
    batches, loss_of = itertools.cycle([random_batch() for _ in range(BATCHES)]), prepare(loss_of)

    def step():
        optimizer.zero_grad()
        loss = loss_of(*next(batches))
        loss.backward()
        optimizer.step()
        if after_update:
            after_update()
        return loss.item()

    return step
