"""The twin of start.lua, on a model of one product that comes with ONNX Runtime."""
import numpy
from onnxruntime import InferenceSession
from onnxruntime.datasets import get_example

from resident import peak_kib

assert InferenceSession(get_example("mul_1.onnx")).run(None, {"X": numpy.ones((3, 2), "f")})[0].shape == (3, 2)
print(f"peakKib={peak_kib()}")
