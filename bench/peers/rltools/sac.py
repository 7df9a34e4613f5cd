"""The twin of sac.lua: RLtools' own SAC, whose defaults are the same settings. The whole step runs in C++."""
from pathlib import Path

import rltools

CAPACITY, ENDLESS = 10000, 2**31 - 1


def make_step(shape):
    pendulum = dict(path=Path(__file__).parent, observation_dim=3, action_dim=1)
    agent = rltools.SAC(
        pendulum, interface_name=f"pendulum_{shape.batch}_{shape.hidden}", enable_evaluation=False, force_blas=True,
        ACTOR_BATCH_SIZE=shape.batch, CRITIC_BATCH_SIZE=shape.batch, ACTOR_HIDDEN_DIM=shape.hidden,
        CRITIC_HIDDEN_DIM=shape.hidden, REPLAY_BUFFER_CAP=CAPACITY, STEP_LIMIT=ENDLESS, ALPHA=1.0,
    ).State(1)
    for _ in range(shape.batch):  # These only fill the memory.
        agent.step()
    return agent.step
