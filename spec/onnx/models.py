"""Exports models as their users would, and records what ONNX Runtime makes of them: models.py FOLDER

Each is NAME.onnx, and NAME.safetensors with the inputs and outputs of a call at two sizes. models.lua reads them.
"""
import shutil
import sys
import warnings
from pathlib import Path

import huggingface_hub
import numpy as np
import onnxruntime
import safetensors.numpy
import stable_baselines3
import torch
import torch.nn.functional as F
from torch import nn

folder = Path(sys.argv[1])


class Block(nn.Module):
    def __init__(self, inputs, outputs, stride):
        super().__init__()
        self.body = nn.Sequential(
            nn.Conv2d(inputs, outputs, 3, stride, 1, bias=False), nn.BatchNorm2d(outputs), nn.ReLU(),
            nn.Conv2d(outputs, outputs, 3, 1, 1, bias=False), nn.BatchNorm2d(outputs))
        self.skip = nn.Identity() if stride == 1 else nn.Sequential(
            nn.Conv2d(inputs, outputs, 1, stride, bias=False), nn.BatchNorm2d(outputs))

    def forward(self, x):
        return F.relu(self.body(x) + self.skip(x))


def resnet18():
    widths = [64, 64, 64, 128, 128, 256, 256, 512, 512]
    model = nn.Sequential(
        nn.Conv2d(3, 64, 7, 2, 3, bias=False), nn.BatchNorm2d(64), nn.ReLU(), nn.MaxPool2d(3, 2, 1),
        *(Block(inputs, outputs, outputs // inputs) for inputs, outputs in zip(widths, widths[1:])),
        nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(512, 1000))
    for norm in (layer for layer in model.modules() if isinstance(layer, nn.BatchNorm2d)):
        norm.momentum = None
        nn.init.normal_(norm.bias, 0, 0.1)
    model(torch.randn(2, 3, 224, 224))  # so that the statistics suit the weights
    return model


class RecurrentPolicy(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.encoder, self.head = nn.Linear(32, width), nn.Linear(width, 6)
        self.memory = nn.LSTM(width, width, batch_first=True)

    def forward(self, observations, h, c):
        out, (h, c) = self.memory(self.encoder(observations).relu(), (h, c))
        return self.head(out), h, c


class Tagger(nn.Module):
    def __init__(self):
        super().__init__()
        self.tokens, self.gru = nn.Embedding(50, 12), nn.GRU(12, 10, 2, batch_first=True, bidirectional=True)

    def forward(self, ids):
        return self.gru(self.tokens(ids))[0].log_softmax(-1)


class Decoder(nn.Module):
    def __init__(self):
        super().__init__()
        self.tokens, self.positions, self.norm = nn.Embedding(50, 32), nn.Embedding(16, 32), nn.LayerNorm(32)
        self.qkv, self.wide = nn.Linear(32, 96), nn.Sequential(nn.Linear(32, 64), nn.GELU("tanh"), nn.Linear(64, 32), nn.GELU())

    def forward(self, ids):
        batch, length = ids.shape
        x = self.tokens(ids) + self.positions(torch.arange(length))
        q, k, v = (part.reshape(batch, length, 4, 8).transpose(1, 2) for part in self.qkv(self.norm(x)).chunk(3, -1))
        x = x + F.scaled_dot_product_attention(q, k, v, is_causal=True).transpose(1, 2).reshape(batch, length, 32)
        return F.linear(x + self.wide(x), self.tokens.weight)


class Segmenter(nn.Module):
    def __init__(self):
        super().__init__()
        self.down = nn.Sequential(nn.Conv2d(3, 8, 3, 2, 1, padding_mode="reflect"), nn.GroupNorm(2, 8), nn.SiLU())
        self.up = nn.Sequential(nn.ConvTranspose2d(8, 8, 4, 2, 1), nn.PReLU(8), nn.PixelShuffle(2), nn.AvgPool2d(2))

    def forward(self, x):
        y = self.down(x)
        smooth = F.interpolate(y, size=x.shape[2:], mode="bilinear")
        return torch.cat([self.up(y), smooth, F.interpolate(y, scale_factor=2.0)], 1)


class Deterministic(nn.Module):
    """How the documentation of Stable-Baselines3 exports a policy."""

    def __init__(self, policy):
        super().__init__()
        self.policy = policy

    def forward(self, observation):
        return self.policy(observation, deterministic=True)


def record(name, inputs_at):
    session, arrays = onnxruntime.InferenceSession(folder / f"{name}.onnx"), {}
    for call, sizes in enumerate([(1, 5), (3, 9)], 1):
        inputs = [tensor.numpy() for tensor in inputs_at(*sizes)]
        feed = dict(zip((port.name for port in session.get_inputs()), inputs))
        if session.get_inputs()[0].shape[0] == 1:  # ONNX Runtime then takes the examples only one by one.
            rows = [session.run(None, {key: value[[row]] for key, value in feed.items()}) for row in range(sizes[0])]
            outputs = [np.concatenate(parts) for parts in zip(*rows)]
        else:
            outputs = session.run(None, feed)
        for side, values in (("input", inputs), ("output", outputs)):
            arrays.update({f"{call}.{side}{at}": np.ascontiguousarray(value) for at, value in enumerate(values, 1)})
    safetensors.numpy.save_file(arrays, folder / f"{name}.safetensors")


def export(name, model, inputs_at, axes, older_opsets=(17,), newer_opsets=(None,)):
    """`axes` gives each input's axes that vary, or is None for a file of one example."""
    example = inputs_at(2 if axes else 1, 6)
    names = [f"input{at}" for at in range(len(example))]
    for opset in older_opsets:
        varying = axes and {key: {axis: f"{key}_{axis}" for axis in each} for key, each in zip(names, axes)}
        torch.onnx.export(model.eval(), example, folder / f"{name}-script{opset}.onnx", input_names=names, dynamo=False,
                          opset_version=opset, dynamic_axes=varying)
        record(f"{name}-script{opset}", inputs_at)
    for opset in newer_opsets:
        varying = axes and tuple({axis: torch.export.Dim.DYNAMIC for axis in each} for each in axes)
        torch.onnx.export(model.eval(), example, folder / f"{name}-dynamo{opset or ''}.onnx", input_names=names,
                          dynamo=True, opset_version=opset, dynamic_shapes=varying, verbose=False)
        record(f"{name}-dynamo{opset or ''}", inputs_at)


def sentences(batch, length):
    ids = torch.randint(1000, 20000, (batch, length))
    return ids, (torch.arange(length) < length - 2 * torch.arange(batch)[:, None]).long(), torch.zeros_like(ids)


def token_ids(batch, length):
    return (torch.randint(50, (batch, length)),)


warnings.simplefilter("ignore")
torch.distributions.Distribution.set_default_validate_args(False)  # The newer exporter cannot trace those checks.
torch.manual_seed(1)
folder.mkdir(parents=True, exist_ok=True)
shutil.copyfile(huggingface_hub.hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"), folder / "minilm.onnx")
record("minilm", sentences)
export("resnet18", resnet18(), lambda batch, _: (torch.randn(batch, 3, 224, 224),), [[0]], (9,))
for name, width, newer_opsets in (("lstm", 128, (None,)), ("lstm-wide", 256, ())):
    export(name, RecurrentPolicy(width),
           lambda batch, _: (torch.randn(batch, 1, 32), *torch.randn(2, 1, batch, width).clone().unbind()),
           [[0], [1], [1]], newer_opsets=newer_opsets)
export("tagger", Tagger(), token_ids, [[0, 1]], (11,), ())
export("decoder", Decoder(), token_ids, [[0, 1]], (14, 20), (None, 23))
export("segmenter", Segmenter(), lambda batch, side: (torch.randn(batch, 3, 2 * side, 4 * side),), [[0, 2, 3]], (11, 13))
for name, environment, width in (("ppo", "Pendulum-v1", 3), ("ppo-discrete", "CartPole-v1", 4)):
    policy = stable_baselines3.PPO("MlpPolicy", environment, device="cpu").policy
    export(name, Deterministic(policy), lambda batch, _: (torch.randn(batch, width),), None)
policy = stable_baselines3.PPO("MlpPolicy", "Pendulum-v1", device="cpu", policy_kwargs={"net_arch": [512, 512]}).policy
export("ppo-wide", Deterministic(policy), lambda batch, _: (torch.randn(batch, 3),), None, newer_opsets=())
actor = stable_baselines3.SAC("MlpPolicy", "Pendulum-v1", device="cpu", buffer_size=1).policy.actor
export("sac", Deterministic(actor), lambda batch, _: (torch.randn(batch, 3),), [[0]])
