"""The twin of sac.lua. One call updates the networks and chooses the next action. NumPy holds the memories and draws
the noise, which it does faster than XLA."""
import functools
import math

import jax
import jax.numpy as jnp
import numpy
import optax

from pendulum import Pendulum

from .layers import mlp, new_mlp, random

OBSERVED, CAPACITY = 3, 10000
DISCOUNT, TRACKING, TARGET_ENTROPY = 0.99, 0.005, -1
ADAM = optax.flatten(optax.adam(1e-3))  # one vector for each moment, since every buffer of a call costs time
LEAST_LOG_SPREAD, MOST_LOG_SPREAD = -20, 2
LOG_ROOT_TAU, TINY = math.log(math.tau) / 2, 1e-6


def act(actor, states, noise):
    mean, log_spread = mlp(actor, states).T
    log_spread = log_spread.clip(LEAST_LOG_SPREAD, MOST_LOG_SPREAD)
    actions = jnp.tanh(mean + jnp.exp(log_spread) * noise)
    return actions, -0.5 * noise * noise - LOG_ROOT_TAU - log_spread - jnp.log(1 + TINY - actions * actions)


def judge(critics, states, actions):
    both = jnp.column_stack([states, actions])
    return [mlp(critic, both)[:, 0] for critic in critics]


def descend(loss_of, weights, moments):
    updates, moments = ADAM.update(jax.grad(loss_of)(weights), moments)
    return optax.apply_updates(weights, updates), moments


def update(agent, memories, noise):
    (actor, log_temperature), acting, critics, judging, targets = agent
    states, next_states, (actions, rewards) = memories[:, :OBSERVED], memories[:, -OBSERVED:], memories.T[OBSERVED:][:2]
    temperature = jnp.exp(log_temperature)
    next_actions, log_densities = act(actor, next_states, noise[0])
    values = jnp.minimum(*judge(targets, next_states, next_actions)) - temperature * log_densities

    def critic_loss(critics):
        return sum(((guess - (rewards + DISCOUNT * values)) ** 2).mean() for guess in judge(critics, states, actions))

    def actor_loss(choosers):
        chosen, log_densities = act(choosers[0], states, noise[1])
        loss = (temperature * log_densities - jnp.minimum(*judge(critics, states, chosen))).mean()
        return loss - choosers[1] * (jax.lax.stop_gradient(log_densities).mean() + TARGET_ENTROPY)

    critics, judging = descend(critic_loss, critics, judging)
    choosers, acting = descend(actor_loss, (actor, log_temperature), acting)
    return choosers, acting, critics, judging, optax.incremental_update(critics, targets, TRACKING)


@functools.partial(jax.jit, donate_argnums=0)
def update_and_act(agent, memories, noise, state):
    agent = update(agent, memories, noise[1:].reshape(2, -1))
    (actor, _), *_ = agent
    return agent, act(actor, state, noise[0])[0]


def make_step(shape):
    choosers = new_mlp(OBSERVED, shape.hidden, shape.hidden, 2), numpy.float32(0)
    critics = [new_mlp(OBSERVED + 1, shape.hidden, shape.hidden, 1) for _ in range(2)]
    agent = jax.tree.map(jnp.array, (choosers, ADAM.init(choosers), critics, ADAM.init(critics), critics))
    memories, pendulum, taken = numpy.zeros((CAPACITY, 2 * OBSERVED + 2), "f"), Pendulum(), 0

    def explore(action):
        nonlocal pendulum, taken
        state = pendulum.observe()
        reward, over = pendulum.push(action)
        memories[taken % CAPACITY] = *state, action, reward, *pendulum.observe()
        pendulum, taken = Pendulum() if over else pendulum, taken + 1
        return reward

    def step():
        nonlocal agent
        batch = memories[random.integers(min(taken, CAPACITY), size=shape.batch)]
        noise = random.standard_normal(1 + 2 * shape.batch, "f")
        agent, action = update_and_act(agent, batch, noise, numpy.array(pendulum.observe(), "f"))
        return explore(float(action))

    for _ in range(shape.batch):
        explore(random.uniform(-1, 1))
    return step
