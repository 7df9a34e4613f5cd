"""Checks the files that exports.lua has written, and runs them in ONNX Runtime: exports.py FOLDER"""
import sys
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import safetensors.numpy

for path in sorted(Path(sys.argv[1]).glob("*.onnx")):
    onnx.checker.check_model(path, full_check=True)
    arrays = safetensors.numpy.load_file(path.with_suffix(".safetensors"))
    session = onnxruntime.InferenceSession(path)
    outputs = session.run(None, {port.name: arrays[f"input{at}"] for at, port in enumerate(session.get_inputs(), 1)})
    assert f"output{len(outputs) + 1}" not in arrays, "an output is missing"
    for at, output in enumerate(outputs, 1):
        np.testing.assert_allclose(output, arrays[f"output{at}"], rtol=1e-4, atol=1e-4, strict=True, err_msg=path.stem)
    worst = max(np.abs(output - arrays[f"output{at}"]).max() for at, output in enumerate(outputs, 1))
    print(f"{path.stem:28}{worst:.1e}")
