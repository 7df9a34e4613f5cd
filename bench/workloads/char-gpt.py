from types import SimpleNamespace

from gpt import Gpt
from training import training_step


def make_step(prepare):
    shape = SimpleNamespace(batch=12, context=64, vocabulary=65, width=128, hidden=512, blocks=4, heads=4)
    return training_step(Gpt(shape), shape, prepare)
