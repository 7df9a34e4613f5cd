"""The twin of sac.lua."""
import copy
import math

import torch
import torch.nn.functional as F
from torch import nn

from pendulum import Pendulum

OBSERVED, CAPACITY = 3, 10000
FIELDS = OBSERVED, 1, 1, OBSERVED
DISCOUNT, TRACKING, TARGET_ENTROPY = 0.99, 0.005, -1
LEAST_LOG_SPREAD, MOST_LOG_SPREAD = -20, 2
LOG_ROOT_TAU, TINY = math.log(math.tau) / 2, 1e-6


def mlp(inputs, hidden, outputs):
    return nn.Sequential(
        nn.Linear(inputs, hidden), nn.ReLU(), nn.Linear(hidden, hidden), nn.ReLU(), nn.Linear(hidden, outputs))


class Actor(nn.Module):
    def __init__(self, hidden):
        super().__init__()
        self.layers = mlp(OBSERVED, hidden, 2)

    def forward(self, states):
        mean, log_spread = self.layers(states).chunk(2, 1)
        log_spread, noise = log_spread.clamp(LEAST_LOG_SPREAD, MOST_LOG_SPREAD), torch.randn_like(mean)
        actions = (mean + log_spread.exp() * noise).tanh()
        return actions, -0.5 * noise * noise - LOG_ROOT_TAU - log_spread - (1 + TINY - actions * actions).log()


class Critics(nn.Module):
    def __init__(self, hidden):
        super().__init__()
        self.first, self.second = mlp(OBSERVED + 1, hidden, 1), mlp(OBSERVED + 1, hidden, 1)

    def forward(self, states, actions):
        both = torch.cat([states, actions], 1)
        return self.first(both), self.second(both)


def learner(actor, hidden, prepare):
    critics, log_temperature = Critics(hidden), nn.Parameter(torch.zeros(1))
    targets = copy.deepcopy(critics).requires_grad_(False)
    leaders, followers = list(critics.parameters()), list(targets.parameters())
    choosers = [log_temperature, *actor.parameters()]
    judging, acting = (torch.optim.Adam(parameters, fused=True) for parameters in (leaders, choosers))

    @prepare
    def critic_loss(states, actions, rewards, next_states):
        with torch.no_grad():
            next_actions, log_densities = actor(next_states)
            values = torch.minimum(*targets(next_states, next_actions)) - log_temperature.exp() * log_densities
        return sum(F.mse_loss(guess, rewards + DISCOUNT * values) for guess in critics(states, actions))

    @prepare
    def actor_loss(states):
        chosen, log_densities = actor(states)
        loss = (log_temperature.detach().exp() * log_densities - torch.minimum(*critics(states, chosen))).mean()
        return loss - log_temperature * (log_densities.detach().mean() + TARGET_ENTROPY)

    def update(memories):
        fields = memories.split(FIELDS, 1)
        critic_loss(*fields).backward()
        judging.step()
        judging.zero_grad()
        actor_loss(fields[0]).backward(inputs=choosers)
        acting.step()
        acting.zero_grad()
        with torch.no_grad():
            torch._foreach_lerp_(followers, leaders, TRACKING)

    return update


def make_step(shape, prepare):
    actor, pendulum, taken = Actor(shape.hidden), Pendulum(), 0
    update, memories = learner(actor, shape.hidden, prepare), torch.zeros(CAPACITY, sum(FIELDS))

    @torch.no_grad()
    def explore():
        nonlocal pendulum, taken
        state = pendulum.observe()
        action = actor(memories.new_tensor([state]))[0].item()
        reward, over = pendulum.push(action)
        memories[taken % CAPACITY] = memories.new_tensor([*state, action, reward, *pendulum.observe()])
        pendulum, taken = Pendulum() if over else pendulum, taken + 1
        return reward

    def step():
        reward = explore()
        update(memories[torch.randint(min(taken, CAPACITY), (shape.batch,), device=memories.device)])
        return reward

    for _ in range(shape.batch):
        explore()
    return step
