"""Defaults and options of convolutions, pools and norms. Their plain cases are in layers.py."""
import math

import torch
import torch.nn.functional as F

from caselib import op


def kernel(g, *shape):
    return g.f(*shape, scale=math.prod(shape[1:]) ** -0.5)


def images(g, channels, height, width):
    return g.f(g.n(1, (2, 3)), channels, g.n(height, (height + 5, 19)), g.n(width, (17, 45)))


# Convolutions

def conv1d_cases(g):
    c, o = g.n(1, (3, 9)), g.n(2, (9, 33))
    return [(g.f(2, c, g.n(4, (33, 70))), kernel(g, o, c, 2)),
            (g.f(1, 2 * c, g.n(7, (129, 300))), kernel(g, 2 * o, c, 3), g.f(2 * o), 2, 1, 2, 2),
            (g.f(1, c, g.n(3, (33, 70))), kernel(g, o, c, 4), None, 1, "same", 3)]


@op("conv1d", cases=conv1d_cases,
    refuse=lambda g: [(g.f(1, 1, 4), g.f(1, 1, 3), None, 2, "same"), (g.f(1, 1, 4), g.f(1, 1, 3), None, [1, 1])])
def conv1d(x, weight, bias=None, stride=1, padding=0, dilation=1, groups=1):
    return F.conv1d(x, weight, bias, stride, padding, dilation, groups)


def conv2d_cases(g):
    c, o = g.n(1, (3, 9)), g.n(2, (9, 20))
    return [(images(g, c, 2, 3), kernel(g, o, c, 2, 2)),
            (images(g, c, 2, 3), kernel(g, o, c, 2, 4), g.f(o), 1, "same", 1, [3, 1]),
            (images(g, c, 3, 3), kernel(g, 1, c, 2, 2), None, 2, "valid"),
            (g.f(2, c, 2, 2), kernel(g, o, c, 2, 2), g.f(o)),
            (images(g, 2 * c, 4, 3), kernel(g, 2, c, 2, 2), g.f(2), [2, 1], [1, 0], 2, [1, 2])]


@op("conv2d, options", cases=conv2d_cases,
    refuse=lambda g: [(g.f(1, 1, 3, 3), g.f(1, 1, 2, 2), dict(padding="full")),
                      (g.f(1, 1, 3, 3), g.f(1, 1, 2, 2), dict(padding="same", stride=[1, 2])),
                      (g.f(1, 1, 3, 3), g.f(1, 1, 2, 2), dict(dilation=3))])
def conv2d(x, weight, bias=None, stride=1, padding=0, groups=1, dilation=1):
    return F.conv2d(x, weight, bias, stride, padding, dilation, groups)


def transposed_1d_cases(g):
    c, o = g.n(1, (3, 9)), g.n(2, (9, 20))
    return [(g.f(2, c, g.n(2, (33, 70))), kernel(g, c, o, 2)),
            (g.f(1, 2 * c, g.n(3, (65, 140))), kernel(g, 2 * c, o, 3), g.f(2 * o), 3, 1, 1, 2, 2)]


@op("convTranspose1d", cases=transposed_1d_cases,
    refuse=lambda g: [(g.f(1, 1, 3), g.f(1, 1, 2), dict(outputPadding=1)),
                      (g.f(1, 1, 3), g.f(1, 1, 2), dict(padding="same"))])
def conv_transpose1d(x, weight, bias=None, stride=1, padding=0, output_padding=0, groups=1, dilation=1):
    return F.conv_transpose1d(x, weight, bias, stride, padding, output_padding, groups, dilation)


@op("convTranspose2d, options",
    cases=lambda g: [(images(g, 1, 1, 2), kernel(g, 1, 2, 2, 2)),
                     (g.f(0, 2, 1, 1), kernel(g, 2, 1, 2, 2), g.f(1)),
                     (g.f(2, 2, 1, 1), kernel(g, 2, 2, 1, 3), g.f(2)),
                     (images(g, 2, 2, 2), kernel(g, 2, 1, 2, 2), g.f(2), [2, 1], [1, 0], [1, 0], 2, [1, 2])])
def conv_transpose2d(x, weight, bias=None, stride=1, padding=0, output_padding=0, groups=1, dilation=1):
    return F.conv_transpose2d(x, weight, bias, stride, padding, output_padding, groups, dilation)


# Pools

def extreme_cases(g):
    c = g.n(1, (3, 5))
    return [(images(g, c, 2, 5), 2),
            (images(g, c, 3, 5), 2, None, 0, 1, True),
            (images(g, c, 4, 6), [2, 3], [1, 2], 1, [3, 2], True),
            (images(g, c, 3, 4), 2, 1, 1, 2),
            (images(g, c, 2, 7), [1, 2], 3, 0, 2, True),
            (g.f(1, 1, 2, 1), 3, None, 0, 1, True),
            (g.of(torch.full((1, 1, 3, 4), -math.inf), grad=True), 2, 2, 1, 2)]


def extreme_refusals(g):
    return [(g.f(1, 1, 3, 3), 2, dict(dilation=3)), (g.f(1, 1, 1, 1), 2, 1, 1, 2), (g.f(1, 1, 3, 3), 2, 2, "same")]


def extreme(x, kernel, stride=None, padding=0, dilation=1, ceil_mode=False):
    out, at = F.max_pool2d(x, kernel, stride, padding, dilation, ceil_mode, return_indices=True)
    planes = torch.arange(x.shape[0] * x.shape[1]).reshape(*x.shape[:2], 1, 1)
    return dict(out=out, indices=at + planes * x.shape[2] * x.shape[3])


op("maxPool2d, options", cases=extreme_cases, refuse=extreme_refusals, diff=("out",))(extreme)


@op("minPool2d, options", cases=lambda g: extreme_cases(g)[1:3], diff=("out",))
def min_pool(x, *window):
    pooled = extreme(-x, *window)
    return dict(pooled, out=-pooled["out"])


@op("avgPool2d, options", refuse=lambda g: [(g.f(1, 1, 2, 2), 3), (g.f(1, 1, 2, 2), [1, 1, 1])],
    cases=lambda g: [(images(g, 2, 2, 4), 2),
                     (images(g, 1, 4, 5), [3, 2], 2, 1, True),
                     (images(g, 1, 4, 6), 3, 2, [1, 0], True, True),
                     (g.f(1, 2, 1, g.n(4, (33, 70))), 3, 1, 1, False, True)])
def avg_pool(x, kernel, stride=None, padding=0, ceil_mode=False, count_include_pad=False):
    return F.avg_pool2d(x, kernel, stride, padding, ceil_mode, count_include_pad)


# Norms

def group_norm_cases(g):
    c, many = g.n(2, (3, 9)), g.n(3, (300, 700))
    far = g.of(g.f(1, 4, g.n(3, (1025, 3000))).t + 100, grad=True)
    return [(g.f(2, 2 * c, g.n(1, (5, 9)), g.n(3, (9, 30))), 2, g.f(2 * c), g.f(2 * c)),
            (g.f(2, 2, g.n(3, (33, 70))), 2, None, None, 0.25),
            (g.f(2, many), 1, g.f(many), None, 0.1),
            (far, 2, g.of([0, 1, -2, 0.5], grad=True), g.f(4)),
            (g.f(0, 2, 3), 1, g.f(2), g.f(2))]


@op("groupNorm", cases=group_norm_cases,
    refuse=lambda g: [(g.f(1, 3, 2), 2), (g.f(1, 2, 2), 0), (g.f(4), 1), (g.f(1, 4, 2), 2, g.f(2)),
                      (g.f(1, 2, 0), 1), (g.f(1, 2, 2), 1, dict(eps=-1))])
def group_norm(x, groups, weight=None, bias=None, eps=1e-5):
    return F.group_norm(x, groups, weight, bias, eps)


def column_cases(g):
    n, c = g.n(3, (33, 70)), g.n(2, (257, 400))
    return [(g.of(g.f(n, c, 1, 1).t + 50, grad=True), None, None, None, None, True),
            (g.f(n, c, 1, 1), g.f(c), None, g.f(c, grad=False), g.f(c, lo=0.5, hi=2, grad=False))]


@op("batchNorm2d, of vectors", cases=column_cases, diff=("out",))
def batch_norm(x, gamma=None, beta=None, mean=None, var=None, training=False):
    result = dict(out=F.batch_norm(x, mean, var, gamma, beta, training))
    if training:
        return dict(result, mean=x.detach().mean((0, 2, 3)), var=x.detach().var((0, 2, 3), correction=0))
    return dict(result, mean=mean, var=var, runningMean=mean, runningVar=var)


@op("layerNorm, defaults",
    cases=lambda g: [(g.f(2, g.n(3, (33, 130)), scale=3e-3),), (g.f(2, 3), None, g.f(3), 0.5)])
def layer_norm(x, weight=None, bias=None, eps=1e-5):
    return F.layer_norm(x, x.shape[-1:], eps=eps) * (1 if weight is None else weight) + (0 if bias is None else bias)


@op("rmsNorm, defaults", cases=lambda g: [(g.f(2, g.n(3, (33, 130)), lo=1, hi=3),)])
def rms_norm(x):
    return F.rms_norm(x, x.shape[-1:])
