"""Layers as pairs of functions: `new_...` makes the weights, in the layout that XLA likes, and the other uses them."""
import jax
import numpy

random = numpy.random.default_rng(1)


def new_linear(*shape):
    """`shape` is [inputs, outputs], after the height and width of a convolution's window."""
    bound = numpy.prod(shape[:-1]) ** -0.5
    return tuple(random.uniform(-bound, bound, size).astype("f") for size in (shape, shape[-1]))


def linear(weights, x):
    return x @ weights[0] + weights[1]


def new_embedding(count, width):
    return random.standard_normal((count, width), "f")


def new_norm(width):
    return numpy.ones(width, "f"), numpy.zeros(width, "f")


def norm(weights, x):
    return jax.nn.standardize(x, epsilon=1e-5) * weights[0] + weights[1]


def new_mlp(*sizes):
    return [new_linear(inputs, outputs) for inputs, outputs in zip(sizes, sizes[1:])]


def mlp(weights, x, activation=jax.nn.relu):
    for layer in weights[:-1]:
        x = activation(linear(layer, x))
    return linear(weights[-1], x)
