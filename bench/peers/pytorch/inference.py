"""The twin of inference.lua."""
import torch


def inference_step(model, prepare, inputs):
    torch.set_grad_enabled(False)  # once, which is cheaper than a context around each call
    # Freezing folds the batch norms, and packs the weights once.
    infer = prepare(model.eval(), options={"freezing": True}) if prepare is torch.compile else model.eval()
    return lambda: infer(inputs).tolist()[0][0]
