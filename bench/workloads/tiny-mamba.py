from types import SimpleNamespace

from mamba import Mamba
from training import training_step


def make_step(prepare):
    shape = SimpleNamespace(batch=64, context=16, vocabulary=256, width=32, blocks=1, state=32, head_size=16)
    return training_step(Mamba(shape), shape, prepare)
