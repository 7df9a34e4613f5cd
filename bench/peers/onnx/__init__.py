"""The twins in ONNX Runtime. Each has `make_inputs`, and `build`, which adds its model to a `Graph`."""
import multiprocessing
import tempfile

import onnxruntime


def write_model(twin, shape, inputs, path):
    from .graph import Graph  # here, so that only the child process loads onnx

    graph = Graph()
    graph.save(path, inputs, twin.build(graph, shape, "inputs"))


def open_session(path, threads):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_ALL
    return onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])


def make_step(twin, shape, _device, threads, _mode):
    inputs = twin.make_inputs(shape)
    with tempfile.NamedTemporaryFile(suffix=".onnx") as file:
        # A child writes the model, whose memory so does not count as ONNX Runtime's.
        writer = multiprocessing.get_context("fork").Process(target=write_model, args=(twin, shape, inputs, file.name))
        writer.start()
        writer.join()
        session = open_session(file.name, threads)

    outputs, = session.run(None, {"inputs": inputs})
    binding = session.io_binding()
    binding.bind_cpu_input("inputs", inputs)
    binding.bind_output(session.get_outputs()[0].name, "cpu", 0, outputs.dtype, outputs.shape, outputs.ctypes.data)

    def step():
        session.run_with_iobinding(binding)
        return outputs.tolist()[0][0]

    return step
