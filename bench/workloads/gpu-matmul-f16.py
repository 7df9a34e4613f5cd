import torch

from product import product_step


def make_step(prepare):
    return product_step(4096, torch.float16, prepare)
