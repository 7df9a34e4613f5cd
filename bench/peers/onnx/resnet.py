"""The twin of resnet.lua. The session folds the batch norms, sums and ReLUs into convolutions of its blocked layout."""
import numpy

STAGES = 4


def make_inputs(shape):
    return numpy.random.default_rng(1).standard_normal((shape.batch, 3, shape.side, shape.side), "f")


def normalized_convolution(graph, x, inputs, outputs, kernel, stride):
    weight = graph.weight(outputs, inputs, kernel, kernel, fan_in=inputs * kernel * kernel)
    x = graph.apply("Conv", x, weight, kernel_shape=2 * [kernel], strides=2 * [stride], pads=4 * [kernel // 2])
    ranges = (0.5, 1.5), (-0.2, 0.2), (-0.2, 0.2), (0.1, 0.5)  # of the scales, shifts, means and variances
    return graph.apply("BatchNormalization", x, *(graph.uniform(outputs, *bounds) for bounds in ranges))


def block(graph, x, inputs, outputs, stride):
    y = graph.apply("Relu", normalized_convolution(graph, x, inputs, outputs, 3, stride))
    y = normalized_convolution(graph, y, outputs, outputs, 3, 1)
    shortcut = x if stride == 1 else normalized_convolution(graph, x, inputs, outputs, 1, stride)
    return graph.apply("Relu", graph.apply("Add", y, shortcut))


def build(graph, shape, images):
    width = shape.width
    x = graph.apply("Relu", normalized_convolution(graph, images, 3, width, 7, 2))
    x = graph.apply("MaxPool", x, kernel_shape=[3, 3], strides=[2, 2], pads=4 * [1])
    x = block(graph, block(graph, x, width, width, 1), width, width, 1)
    for _ in range(1, STAGES):
        x = block(graph, block(graph, x, width, 2 * width, 2), 2 * width, 2 * width, 1)
        width *= 2
    return graph.linear(graph.apply("Flatten", graph.apply("GlobalAveragePool", x)), width, shape.classes)
