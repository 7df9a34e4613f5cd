"""The twin of transformer.lua. The tokens of a batch stay in one axis, so that each layer is one plain product."""
import functools

import jax
import jax.numpy as jnp

from .layers import linear, mlp, new_embedding, new_linear, new_mlp, new_norm, norm
from .training import training_step


def new_gpt(shape):
    def new_block():
        return dict(attention_norm=new_norm(width), qkv=new_linear(width, 3 * width),
                    projection=new_linear(width, width), mlp_norm=new_norm(width),
                    mlp=new_mlp(width, shape.hidden, width))

    width = shape.width
    return dict(tokens=new_embedding(shape.vocabulary, width), positions=new_embedding(shape.context, width),
                blocks=[new_block() for _ in range(shape.blocks)], norm=new_norm(width),
                head=new_linear(width, shape.vocabulary))


def attend(shape, qkv):
    q, k, v = qkv.reshape(shape.batch, shape.context, 3, shape.heads, -1).transpose(2, 0, 3, 1, 4)
    scores = jnp.where(jnp.tri(shape.context, dtype=bool), q @ k.mT * q.shape[-1] ** -0.5, -jnp.inf)
    return (jax.nn.softmax(scores) @ v).transpose(0, 2, 1, 3).reshape(-1, shape.width)


def gpt(shape, weights, ids):
    x = (weights["tokens"][ids] + weights["positions"]).reshape(-1, shape.width)
    for block in weights["blocks"]:
        x += linear(block["projection"], attend(shape, linear(block["qkv"], norm(block["attention_norm"], x))))
        x += mlp(block["mlp"], norm(block["mlp_norm"], x), functools.partial(jax.nn.gelu, approximate=False))
    return linear(weights["head"], norm(weights["norm"], x))


def make_step(shape):
    return training_step(functools.partial(gpt, shape), new_gpt(shape), shape)
