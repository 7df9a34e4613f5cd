"""PyTorch's side of ops.lua: ops.py [THREADS]. Each line of input is a request, with tabs between its words."""
import sys
import time

import numpy
import torch

TOLERANCE = 1e-3  # of the largest finite element; it is about one step of f16
SCOPE = {"torch": torch, "nn": torch.nn, "F": torch.nn.functional}


def agree(ours, theirs):
    if ours.numel() != theirs.numel():
        return False
    tolerance = 4 * TOLERANCE if ours.dtype == torch.half else TOLERANCE
    ours, theirs = ours.double().flatten(), theirs.detach().double().flatten()
    largest = theirs.nan_to_num(0, 0, 0).abs().max().item() if len(theirs) else 0
    return torch.allclose(ours, theirs, rtol=0, atol=tolerance * largest, equal_nan=True)


def load(path, function, layer, *views):
    """Gives the step of a row, and a line that says what it does and whether it gives the saved numbers."""
    saved = {name: torch.tensor(array) for name, array in numpy.load(path).items()}
    function, layers = eval(function, SCOPE), [eval(layer, SCOPE)] if layer else []
    inputs, leaves = [], {}
    for view in views:
        source = saved[f"input{len(inputs) + 1}"]
        inputs.append(eval(view, {"x": source.long() if source.dtype == torch.int32 else source}).detach())
        if f"gradient{len(inputs)}" in saved:
            leaves[f"gradient{len(inputs)}"] = inputs[-1].requires_grad_()
    for module in layers:
        module.load_state_dict({key: saved["layer." + key] for key in module.state_dict()})
        leaves.update(module.named_parameters())

    def step():
        result = function(*layers, *inputs)
        if dy is not None:
            for leaf in leaves.values():
                leaf.grad = None
            result.backward(dy)
        return result

    dy = saved["dy"].view_as(function(*layers, *inputs)) if "dy" in saved else None
    outputs = [("result", step()), *((name, leaf.grad) for name, leaf in leaves.items())]
    differing = [name for name, value in outputs if name in saved and not agree(saved[name], value)]
    passes = "both" if "dy" in saved else "forward"
    return step, f"{passes}\t{'differ: ' + ', '.join(differing) if differing else 'same'}"


def time_steps(step, seconds, clock):
    steps, start = 0, clock()
    while clock() - start <= seconds:
        for _ in range(steps // 2 + 1):
            step()
        steps += steps // 2 + 1
    return (clock() - start) / steps


def main(threads=None):
    torch.set_num_threads(int(threads or 1))
    print("ready", flush=True)
    for line in sys.stdin:
        request, *words = line.rstrip("\n").split("\t")
        if request == "load":
            step, answer = load(*words)
        else:
            answer = time_steps(step, float(words[0]), time.perf_counter if threads else time.process_time)
        print(answer, flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
