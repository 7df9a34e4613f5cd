"""The twin of recurrent.lua. The inputs' products are taken for all positions at once, outside the scan."""
import functools

import jax
import jax.numpy as jnp

from .layers import linear, new_embedding, new_linear
from .training import training_step


def rnn(given, recalled, _state):
    return jnp.tanh(given + recalled)


def gru(given, recalled, state):
    gates = 2 * state.shape[1]
    reset, keep = jnp.split(jax.nn.sigmoid(given[:, :gates] + recalled[:, :gates]), 2, 1)
    new = jnp.tanh(given[:, gates:] + reset * recalled[:, gates:])
    return new + keep * (state - new)


CELLS = {"RNN": (rnn, 1), "GRU": (gru, 3)}  # with the number of their gates


def new_recurrent(shape):
    gates = CELLS[shape.cell][1] * shape.hidden
    return dict(tokens=new_embedding(shape.vocabulary, shape.width), given=new_linear(shape.width, gates),
                recalled=new_linear(shape.hidden, gates), head=new_linear(shape.hidden, shape.vocabulary))


def recurrent(shape, weights, ids):
    def advance(state, given):
        state = CELLS[shape.cell][0](given, linear(weights["recalled"], state), state)
        return state, state

    given = linear(weights["given"], weights["tokens"][ids.T.ravel()]).reshape(shape.context, shape.batch, -1)
    _, states = jax.lax.scan(advance, jnp.zeros((shape.batch, shape.hidden)), given, unroll=True)
    return linear(weights["head"], states.swapaxes(0, 1).reshape(-1, shape.hidden))


def make_step(shape):
    return training_step(functools.partial(recurrent, shape), new_recurrent(shape), shape)
