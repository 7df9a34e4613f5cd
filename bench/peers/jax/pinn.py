"""The twin of pinn.lua. The derivatives by the inputs are taken in forward mode."""
import jax
import jax.numpy as jnp
import optax

from .layers import mlp, new_mlp, random
from .training import minimize

VISCOSITY = 0.1


def residual_loss(weights, x, t):
    def solution(x, t):
        start = -2 * VISCOSITY * jnp.pi * jnp.sin(jnp.pi * x) / (1.1 - jnp.cos(jnp.pi * x))
        return start + t * (1 - x**2) * mlp(weights, jnp.concatenate([x, t], 1), jnp.tanh)

    def with_slope(function, at):
        return jax.jvp(function, (at,), (jnp.ones_like(at),))

    (u, ux), (_, uxx) = with_slope(lambda x: with_slope(lambda x: solution(x, t), x), x)
    _, ut = with_slope(lambda t: solution(x, t), t)
    return ((ut + u * ux - VISCOSITY * uxx) ** 2).mean()


def make_step(shape):
    def random_batch():
        return 2 * random.random((shape.batch, 1), "f") - 1, random.random((shape.batch, 1), "f")

    return minimize(optax.adam(1e-3), new_mlp(2, *3 * [shape.width], 1), random_batch, residual_loss)
