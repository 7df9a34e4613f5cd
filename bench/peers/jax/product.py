"""The twin of product.lua."""
import jax
import numpy

from .layers import random


def make_step(shape):
    x, weight = (jax.device_put(random.standard_normal((rows, shape.size), "f")) for rows in (shape.batch, shape.size))
    multiply = jax.jit(lambda x, weight: x @ weight.T)
    return lambda: numpy.asarray(multiply(x, weight))[0, 0]
