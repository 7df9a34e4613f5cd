from types import SimpleNamespace

from gpt import Gpt
from training import training_step


def make_step(prepare):
    shape = SimpleNamespace(batch=64, context=16, vocabulary=256, width=32, hidden=64, blocks=1, heads=1)
    return training_step(Gpt(shape), shape, prepare)
