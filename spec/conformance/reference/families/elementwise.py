"""Clamps, interpolation, inverse functions and the like. Contract: docs/reference/ops/elementwise.md."""
import math

import torch
import torch.nn.functional as F

from caselib import M, op

INF, NAN = math.inf, math.nan


def shape(g):
    return g.n(2, (30, 60)), g.n(3, (33, 99))


def function(name, reference, domain, edges, integers=True):
    """Cases within the domain, where there are gradients, and at `edges`, where only values are compared."""
    def cases(g):
        whole = [(g.of([0, 1], "i32"),)] if integers else []
        return [(g.f(*shape(g), lo=domain[0], hi=domain[1]),), (g.of(edges),), (g.f(0, 2),), *whole]

    def refuse(g):
        return [(None,)] + ([] if integers else [(g.of([1], "i32"),)])

    op(name, cases=cases, refuse=refuse, tol=1e-5)(lambda x: reference(x.double()))


function("log1p", torch.log1p, (-0.9, 3), [-2, -1, -1e-10, 0, 1e-10, 1e30, INF, -INF, NAN])
function("expm1", torch.expm1, (-3, 3), [-INF, -100, -1e-10, 0, 1e-10, 80, INF, NAN])
function("rsqrt", torch.rsqrt, (0.1, 4), [-1, 0, 1e-30, 1e30, INF, NAN])
function("asin", torch.asin, (-0.95, 0.95), [-2, -1, -1e-10, 0, 0.999, 1, INF, NAN])
function("acos", torch.acos, (-0.95, 0.95), [-2, -1, -1e-10, 0, 0.999, 1, INF, NAN])
function("atan", torch.atan, (-4, 4), [-INF, -1e30, -1, 0, 1e-10, 1, INF, NAN])
function("atanh", torch.atanh, (-0.95, 0.95), [-2, -1, -1e-10, 0, 0.999, 1, INF, -INF, NAN])
function("logSigmoid", F.logsigmoid, (-8, 8), [-INF, -200, 0, 30, 200, INF, NAN], integers=False)
function("hardSwish", F.hardswish, (-5, 5), [-1e30, -3, 0, 3, 1e30, INF, NAN], integers=False)


@op("hardSwish, at its corners", cases=lambda g: [(g.of([-3, 0, 3], grad=True),)])
def hard_swish_corners(x):
    return F.hardswish(x)


def as_float(x):
    return torch.as_tensor(x, dtype=torch.float64)


def atan2_cases(g):
    rows, columns = shape(g)
    axes = [0, 1, -1, INF, -INF, NAN]
    return [(g.f(rows, columns), g.f(columns)), (g.f(rows, 1), -0.5), (2, g.f(columns)),
            (g.of([[value] for value in axes]), g.of(axes)),
            (g.of([0, 1, -2], grad=True), g.of([2, 0, 0], grad=True)),
            (g.of([3e25, 1e-15], grad=True), g.of([-4e25, 2e-15], grad=True)),
            (g.of([1, -2], "i32"), g.of([-1, -1], "i32"))]


@op("atan2", cases=atan2_cases, refuse=lambda g: [(1, 2), (g.f(2), g.f(3))], tol=1e-5)
def atan2(a, b):
    return torch.atan2(as_float(a), as_float(b))


def clamp_cases(g):
    rows, columns = shape(g)
    return [(g.f(rows, columns), -0.5, 0.25), (g.f(columns), None, 0), (g.f(columns), 0),
            (g.f(rows, columns), g.f(columns, lo=-1, hi=0), g.f(rows, 1, lo=0, hi=1)),
            (g.f(columns), g.f(rows, 1), 0.5),
            (g.of([-1, 0, 1, 2], grad=True), 0, 1),
            (g.of([-1, 0.5, 2], grad=True), g.of([1], grad=True), g.of([0], grad=True)),
            (g.of([NAN, INF, -INF, 0, 0]), g.of([0, 0, 0, NAN, 0]), g.of([1, 1, 1, 1, NAN])),
            (g.of([-5, 1, 9], "i32"), 0, 3), (g.of([-5, 1, 9], "i32"), 0, 2.5),
            (g.of([-5, 1, 9], "i32"), g.of([1.5]))]


@op("clamp", cases=clamp_cases,
    refuse=lambda g: [(g.f(2),), (g.f(2), g.f(3)), (g.f(2), "0"), (g.of([1], "u8"), 0, 300)])
def clamp(x, low=None, high=None):
    bounds = [bound for bound in (low, high) if bound is not None]
    if any(torch.is_tensor(bound) for bound in bounds):
        x, low, high = (None if operand is None else as_float(operand) for operand in (x, low, high))
    return x.clamp(low, high)


def lerp_cases(g):
    rows, columns = shape(g)
    return [(g.f(rows, columns), g.f(columns), 0.25), (g.f(columns), g.f(columns), 1.5),
            (g.f(rows, columns), g.f(columns), g.f(rows, 1, lo=-1, hi=2)),
            (g.f(columns), g.f(columns, grad=False), g.f(rows, 1, lo=0, hi=1, grad=False)),
            (g.of([6e4, 0.125]), g.of([1e-3, 6e4]), g.of([1, 0])), (g.of([0, 4], "i32"), g.of([2], "i32"), 0.25)]


@op("lerp", cases=lerp_cases, refuse=lambda g: [(g.f(2), g.f(2)), (g.f(2), g.f(2), g.f(3)), (g.f(2), g.f(2), True)])
def lerp(a, b, weight):
    return torch.lerp(as_float(a), as_float(b), weight)


@op("isFinite", diff=False, refuse=lambda g: [(1,)],
    cases=lambda g: [(g.of([0, -6e4, INF, -INF, NAN]),), (g.f(*shape(g)),), (g.of([1, 0], "i32"),)])
def is_finite(x):
    return M(x.isfinite(), "bool")


def nan_to_num_cases(g):
    def odd():
        return g.of([1.5, NAN, INF, -INF, -2], grad=True)
    return [(odd(), 0.5, 7, -9), (odd(), INF, 3, NAN), (g.of([NAN, 2]),), (g.f(*shape(g)),), (g.of([1, -2], "i32"), 5)]


@op("nanToNum", cases=nan_to_num_cases, refuse=lambda g: [(g.f(2), g.f(1))])
def nan_to_num(x, nan=0, above=None, below=None):
    if nan == INF:  # which torch would replace in turn
        return torch.where(x.isnan(), nan, torch.nan_to_num(x, 0, above, below))
    return torch.nan_to_num(x, nan, above, below)
