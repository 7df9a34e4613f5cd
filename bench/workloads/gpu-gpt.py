from types import SimpleNamespace

from gpt import Gpt
from training import training_step


def make_step(prepare):
    shape = SimpleNamespace(batch=64, context=256, vocabulary=65, width=384, hidden=1536, blocks=6, heads=6)
    return training_step(Gpt(shape), shape, prepare)
