"""Writes the node tests of the onnx package for nodes.lua: node_cases.py FOLDER

Each is NAME.onnx and NAME.safetensors. The second holds the inputs and outputs that oa has a dtype for, and the
tolerances.
"""
import sys
import warnings
from pathlib import Path

import numpy as np
import onnx
import safetensors.torch
import torch
from onnx.backend.test.case.node import collect_testcases

DTYPES = {"float16", "bfloat16", "float32", "float64", "uint8", "int32", "int64", "bool"}


def tensor_of(value):
    array = onnx.numpy_helper.to_array(value) if isinstance(value, onnx.TensorProto) else value
    if not isinstance(array, (np.ndarray, np.generic)) or array.dtype.name not in DTYPES:
        return None
    array = np.array(array, order="C", ndmin=1)
    return torch.from_numpy(array.astype("f")).bfloat16() if array.dtype.name == "bfloat16" else torch.from_numpy(array)


folder = Path(sys.argv[1])
folder.mkdir(parents=True, exist_ok=True)
warnings.simplefilter("ignore")
for case in collect_testcases():
    nodes = case.model.graph.node
    tensors = {
        f"{side}{position}": tensor_of(value)
        for side, values in zip(("input", "output"), case.data_sets[0])
        for position, value in enumerate(values, 1)
    }
    facts = {"rtol": str(case.rtol), "atol": str(case.atol), "op": nodes[0].op_type if len(nodes) == 1 else ""}
    onnx.save(case.model, folder / f"{case.name}.onnx")
    kept = {name: tensor for name, tensor in tensors.items() if tensor is not None}
    safetensors.torch.save_file(kept, folder / f"{case.name}.safetensors", facts)
