"""The twin of policy.lua."""
import numpy


def make_inputs(shape):
    return numpy.random.default_rng(1).standard_normal((shape.batch, shape.inputs), "f")


def build(graph, shape, x):
    x = graph.apply("Relu", graph.linear(x, shape.inputs, shape.hidden))
    x = graph.apply("Relu", graph.linear(x, shape.hidden, shape.hidden))
    return graph.linear(x, shape.hidden, shape.actions)
