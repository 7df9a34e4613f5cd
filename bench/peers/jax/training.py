"""The twins of minimize.lua and training.lua."""
import functools
import itertools

import jax
import optax

from .layers import random

BATCHES = 16


def minimize(optimizer, weights, random_batch, loss_of):
    batches = itertools.cycle(jax.device_put([random_batch() for _ in range(BATCHES)]))
    state = jax.device_put((weights, optimizer.init(weights)))

    @functools.partial(jax.jit, donate_argnums=0)
    def train(state, batch):
        weights, moments = state
        loss, gradients = jax.value_and_grad(loss_of)(weights, *batch)
        updates, moments = optimizer.update(gradients, moments, weights)
        return (optax.apply_updates(weights, updates), moments), loss

    def step():
        nonlocal state
        state, loss = train(state, next(batches))
        return float(loss)

    return step


def training_step(model, weights, shape):
    """`model` maps the weights and a batch to one row of logits for each label, in the labels' order."""
    def random_ids():
        return random.integers(shape.vocabulary, size=(shape.batch, shape.context), dtype="i")

    def random_batch():
        if not hasattr(shape, "side"):
            return random_ids(), random_ids()
        images = random.random((shape.batch, shape.side, shape.side, 1), "f")
        return images, random.integers(shape.classes, size=shape.batch, dtype="i")

    def loss_of(weights, inputs, labels):
        return optax.softmax_cross_entropy_with_integer_labels(model(weights, inputs), labels.ravel()).mean()

    return minimize(optax.adamw(1e-3, weight_decay=0.01), weights, random_batch, loss_of)
