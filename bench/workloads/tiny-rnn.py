from types import SimpleNamespace

from recurrent import Recurrent
from torch import nn
from training import training_step


def make_step(prepare):
    shape = SimpleNamespace(batch=64, context=16, vocabulary=256, width=32, hidden=64)
    return training_step(Recurrent(nn.RNN, shape), shape, prepare)
