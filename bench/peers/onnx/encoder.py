"""The twin of encoder.lua, in the fused operators that ONNX Runtime's optimizer for transformers makes of a BERT."""
import numpy

POSITIONS, SEGMENTS, EPSILON = 512, 2, 1e-12


def make_inputs(shape):
    return numpy.random.default_rng(1).integers(shape.vocabulary, size=(shape.batch, shape.context), dtype="i")


def build(graph, shape, ids):
    width, hidden = shape.width, shape.hidden

    def weight_and_bias(inputs, outputs):
        return graph.weight(inputs, outputs, fan_in=inputs), graph.weight(outputs, fan_in=inputs)

    def scale_and_shift():
        return graph.constant(numpy.ones(width, "f")), graph.constant(numpy.zeros(width, "f"))

    def project_add_and_normalize(y, inputs, skipped):
        weight, bias = weight_and_bias(inputs, width)
        y = graph.apply("MatMul", y, weight)
        return graph.fused("SkipLayerNormalization", y, skipped, *scale_and_shift(), bias, epsilon=EPSILON)

    tables = [graph.weight(count, width, fan_in=1) for count in (shape.vocabulary, POSITIONS, SEGMENTS)]
    segments = graph.constant(numpy.zeros((shape.batch, shape.context), "i"))
    x = graph.fused("EmbedLayerNormalization", ids, segments, *tables, *scale_and_shift(), epsilon=EPSILON, results=2)
    for _ in range(shape.blocks):
        attended = graph.fused("Attention", x, *weight_and_bias(width, 3 * width), num_heads=shape.heads)
        x = project_add_and_normalize(attended, width, x)
        weight, bias = weight_and_bias(width, hidden)
        x = project_add_and_normalize(graph.fused("BiasGelu", graph.apply("MatMul", x, weight), bias), hidden, x)
    return graph.apply("ReduceMean", x, axes=[1], keepdims=0)
