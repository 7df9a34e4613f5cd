"""The twin of start.lua."""
import torch

from resident import peak_kib

assert torch.ones(2).sum().item() == 2
print(f"peakKib={peak_kib()}")
