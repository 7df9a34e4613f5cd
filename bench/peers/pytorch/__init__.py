"""The twins in PyTorch. Each gets `prepare`, which is torch.compile or returns its argument."""
import torch


def make_step(twin, shape, device, threads, mode):
    torch.set_num_threads(threads)
    torch.manual_seed(1)
    prepare = torch.compile if mode == "compiled" else lambda function: function
    with torch.device("cpu" if device == "cpu" else "cuda"):
        return twin.make_step(shape, prepare)
