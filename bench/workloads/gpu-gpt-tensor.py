import importlib

import torch


def make_step(prepare):
    torch.set_float32_matmul_precision("high")  # TF32, which keeps as many bits as f16
    return importlib.import_module("workloads.gpu-gpt").make_step(prepare)
