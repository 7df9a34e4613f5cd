"""The twin of cnn.lua, with the channels last."""
import jax

from .layers import mlp, new_linear, new_mlp
from .training import training_step


def new_cnn(shape):
    features = shape.second * (shape.side // 4) ** 2
    return dict(convolutions=[new_linear(3, 3, 1, shape.first), new_linear(3, 3, shape.first, shape.second)],
                head=new_mlp(features, shape.hidden, shape.classes))


def pool(x):
    """The gradient of lax.reduce_window would make the whole step four times as slow."""
    half = x.shape[1] // 2
    return x[:, :2 * half, :2 * half].reshape(len(x), half, 2, half, 2, -1).max((2, 4))


def cnn(weights, x):
    for kernel, bias in weights["convolutions"]:
        x = jax.lax.conv_general_dilated(x, kernel, (1, 1), "SAME", dimension_numbers=("NHWC", "HWIO", "NHWC"))
        x = pool(jax.nn.relu(x + bias))
    return mlp(weights["head"], x.reshape(len(x), -1))


def make_step(shape):
    return training_step(cnn, new_cnn(shape), shape)
