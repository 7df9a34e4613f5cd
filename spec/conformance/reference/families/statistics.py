"""Spreads, norms, statistics of the order, rearrangements, and random choices."""
import math

import torch
import torch.nn.functional as F

from caselib import REGISTRY, M, op
from families import general as shared
from families.basic import uniform, words
from families.general import INF, NAN, any_of, few, long, pairs_of, row, side


def general(name, **options):
    """The general family's `op`, for cases that belong to this one."""
    def register(reference):
        shared.general(name, **options)(reference)
        REGISTRY[name]["family"] = "statistics"
        return reference
    return register


def given(g, values, dtype="f32"):
    return g.of(values, dtype, grad=True)


def plain(g, *shape):
    return g.f(*shape, grad=False)


def reductions(g):
    return [(g.f(few(g), long(g, 3)),), (g.f(few(g), row(g, 3)), -1), (g.f(row(g, 3), side(g, 2)), 0, True),
            (g.f(2, side(g, 2), row(g, 2)), [0, 2])]


def bad_axes(g):
    return [(plain(g, 2, 2), 2), (plain(g, 2, 2), [0, -2])]


def over(axes, x):
    return list(range(x.dim())) if axes is None else axes


# Spreads and norms

def spread_cases(g):
    return reductions(g) + [(g.f(2, row(g)), 1, False, 0), (g.f(row(g)), None, False, 0.5),
                            (g.f(2, row(g, 3), dtype="f64"), 1), (plain(g, 2, 1), 1), (plain(g, 2, 0), 1),
                            (plain(g, 0, 2), 1), (plain(g, 2), 0, False, 3), (g.of([[1, INF], [NAN, 2]]), 1)]


for name in ("var", "std"):
    general(name, cases=spread_cases, refuse=lambda g: bad_axes(g) + [(plain(g, 3), 0, False, NAN)])(
        lambda x, axes=None, keep=False, correction=1, function=getattr(torch, name):
        function(x, over(axes, x), keepdim=keep, correction=correction))
    op(name + ", of integers", diff=False, cases=lambda g: [(g.i(row(g), hi=9),)])(
        lambda x, function=getattr(torch, name): function(x.double()).reshape(1))


@general("norm", cases=lambda g: reductions(g) + [
    (g.f(2, row(g, 3)), 1, False, p) for p in (1, 3, 1.5, 0.5, -1, INF, -INF)] + [
    (g.f(row(g, 3), dtype="f64"), 0, True, 2.5), (g.of([[0, 2, -1], [0, 0, 0]]), 1, False, 0), (plain(g, 2, 0), 1),
    (plain(g, 2, 0), 1, False, 3), (given(g, [2, -2, 1]), 0, False, INF)] + [
    (g.of([[1, -INF], [NAN, 2], [0, 0], [0, 3], [INF, INF]]), 1, False, p) for p in (2, 3, -2, INF, -INF)],
    refuse=lambda g: bad_axes(g) + [(plain(g, 3), 0, False, NAN), (plain(g, 0), 0, False, INF), (plain(g, 0), 0, False, -1)])
def norm(x, axes=None, keep=False, p=2):
    return torch.linalg.vector_norm(x, p, over(axes, x), keep)


@general("normalize", cases=lambda g: [
    (g.f(few(g), row(g, 3), 2),), (g.f(long(g, 3)),), (g.f(few(g), row(g, 3)), -1, 1), (g.f(2, 2, side(g, 2)), [1, 2], 3),
    (given(g, [[0.1, 0.2], [3, 4]]), 1, 2, 1.0), (g.of([[0, 0], [3, 4]]),)],
    refuse=lambda g: bad_axes(g) + [(plain(g, 3), 0, 2, -1)])
def normalize(x, axis=None, p=2, eps=1e-12):
    return F.normalize(x, p, min(1, x.dim() - 1) if axis is None else axis, eps)


@general("logSumExp", refuse=bad_axes, cases=lambda g: reductions(g) + [
    (given(g, [[100, 101], [-200, -201], [-INF, 2]]), 1), (g.f(2, row(g, 3), dtype="f64"), 0), (plain(g, 2, 0), 1),
    (g.of([[-INF, -INF], [INF, 1], [INF, -INF], [NAN, 1]]), 1)])
def log_sum_exp(x, axes=None, keep=False):
    return torch.logsumexp(x, over(axes, x), keep)


def truth_cases(g):
    mixed = [[0, 0, 0], [0, 1, 0], [1, 1, 1]]
    return [(g.of(mixed, "bool"),), (g.of(mixed, "bool"), 1), (g.of(mixed, "i32"), 0, True), (plain(g, 2, 0), 1),
            (g.of([[NAN, -0.5], [0, -0.0], [0.25, 0]]), -1), (g.of([[-1, 256], [0, -1]], "i32"), [1]),
            (g.i(row(g, 3), 2, side(g, 2), hi=2, dtype="bool"), 1)]


for name in ("any", "all"):
    op(name, cases=truth_cases, refuse=bad_axes, diff=False)(
        lambda x, axes=None, keep=False, function=getattr(torch, name):
        M(torch.atleast_1d(function(x != 0, over(axes, x), keep)).long(), "bool"))


# Statistics of the order

@op("argsort", diff=False, refuse=lambda g: [(plain(g, 2), 1)], cases=lambda g: [
    (g.i(few(g), long(g), hi=4),), (g.i(row(g), 2, hi=3, dtype="u8"), 0, True), (g.of([1, NAN, -INF, 0, 1]),),
    (plain(g, 2, 0),)])
def argsort(x, axis=-1, descending=False):
    return torch.argsort(x, dim=axis, descending=descending, stable=True)


def distinct(g, *shape, dtype="f32"):
    """Shuffled values that stay apart in every float dtype, as long as they are few."""
    count = math.prod(shape)
    return given(g, (torch.randperm(count, generator=g.torch).reshape(shape) - count // 3) / 4, dtype)


@general("median", refuse=lambda g: [(plain(g, 2), 1), (plain(g, 0),), (plain(g, 2, 0), 1)], cases=lambda g: [
    (distinct(g, few(g), long(g, 3)),), (distinct(g, few(g), long(g, 21)), -1), (distinct(g, row(g), 2), 0, True),
    (distinct(g, 2, 1), 1), (distinct(g, 2, 3), None, True), (given(g, [2, 1, 2, 4, 3]),),
    (g.of([[1, NAN, 2, NAN], [-INF, 4, INF, 3]]), 1), (g.of([1, NAN, 2]),), (g.i(long(g, 40), lo=-2, hi=2),),
    (any_of(g, "i64", long(g, 20)),)])
def median(x, axis=None, keep=False):
    if axis is None:
        return x.median().reshape([1] * (x.dim() if keep else 1))
    values, indices = x.median(axis, keep)
    return dict(values=values, indices=M(indices, "i32"))


@general("quantile", cases=lambda g: [
    (distinct(g, few(g), long(g, 3)), 0.3), (distinct(g, few(g), row(g)), [0, 0.25, 0.9, 1], -1),
    (distinct(g, 2, row(g, 3), 2), [0.6, 0.1], 1, True), (distinct(g, row(g)), [0.5, 0.75]), (distinct(g, 1), 0.5, 0),
    (distinct(g, row(g), dtype="f64"), 0.1), (g.of([[1, NAN, 2], [1, 2, 4]]), [0, 0.75], 1)] + [
    (distinct(g, 6), [0.1, 0.3, 0.5, 0.75, 1], 0, False, way) for way in ("lower", "higher", "nearest", "midpoint")],
    refuse=lambda g: [(plain(g, 3), 1.5), (plain(g, 3), [0.5, NAN]), (plain(g, 0), 0.5), (plain(g, 3), 0.5, 1),
                      (plain(g, 3), g.of([[0.5]])), (plain(g, 3), 0.5, 0, False, "cubic")])
def quantile(x, q, axis=None, keep=False, interpolation="linear"):
    return torch.quantile(x, torch.tensor(q, dtype=torch.float64), axis, keep, interpolation=interpolation)


op("quantile, at a vector", reads=True, cases=lambda g: [(distinct(g, 2, row(g, 3)), g.of([0.25, 1]), 1)])(
    lambda x, q, axis: torch.quantile(x, q, axis))


@general("cumprod", refuse=lambda g: [(plain(g, 2), 1), (g.of([70000, 70000, 0], "i32"),)], cases=lambda g: [
    (g.f(few(g), long(g), lo=0.9, hi=1.1),), (g.f(side(g), row(g, 2)), 0), (g.f(2, 3, 2, dtype="f64"), 1),
    (given(g, [[2, 0, 3, -1, 2], [0, 2, 0, 3, 1], [2, 3, 1, 2, 0], [3, 0, 0, 0, 2]]),), (g.f(2, 1),), (g.f(2, 0),),
    (g.of([3, -2, 5], "i32"),)])
def cumprod(x, axis=-1):
    return x.cumprod(axis)


# Rearrangements

for name, function in [("zerosLike", torch.zeros_like), ("onesLike", torch.ones_like)]:
    general(name, diff=False, refuse=lambda g: [([2],), (plain(g, 2), "f8")], cases=lambda g: [
        (plain(g, 2, row(g, 2)),), (any_of(g, "u8", 3),), (plain(g, 3), "i32"), (plain(g, 0),)])(
        lambda like, dtype=None, function=function: function(like))

general("flatten", refuse=lambda g: [(plain(g, 2, 2), 1, 0), (plain(g, 2), 1)], cases=lambda g: [
    (g.f(2, side(g, 2), 2),), (g.f(2, side(g, 2), 2), 1), (g.f(2, 1, 3, 2), 0, -2), (any_of(g, "i32", 3),),
    (plain(g, 2, 0, 3), 1)])(torch.flatten)

general("tile", refuse=lambda g: [(plain(g, 2), [-1]), (plain(g, 2), 2), (plain(g, 2), [2**62, 4])], cases=lambda g: [
    (g.f(few(g), row(g, 2)), [2, 3]), (g.f(2, side(g, 2)), [2]), (g.f(row(g, 2)), [2, 1, 2]), (g.f(2), [1]),
    (any_of(g, "u8", 2, 2), [2, 1]), (g.f(2, 2), [0, 2])])(torch.tile)


@general("repeatInterleave, by position", cases=lambda g: [
    (g.f(2, row(g, 2)), 2), (g.f(3, row(g, 2)), [2, 0, 1], 0), (g.f(2, 2), [0, 1, 3, 0]), (g.f(2, 2), [2], 1),
    (g.f(side(g, 2), 3), g.of([1, 0, 3], "i32"), -1, 4), (g.f(2), [0, 0], 0), (any_of(g, "u8", 2), 2, 0, 4),
    (g.f(2), 0, 0)],
    refuse=lambda g: [(plain(g, 2), [1, -1]), (plain(g, 3), [1, 1]), (plain(g, 2), [1, 0.5]), (plain(g, 2), plain(g, 2)),
                      (plain(g, 2), 2, 0, 3), (plain(g, 2), [1, 2], 0, 4), (plain(g, 2), [2**31 - 1, 1])])
def repeat_interleave(x, repeats, dim=None, size=None):
    return x.repeat_interleave(torch.as_tensor(repeats), dim, output_size=size)


general("repeatInterleave, by a matrix", reads=True, refuse=lambda g: [(plain(g, 2), g.of([3, -1], "i32"))],
        cases=lambda g: [(g.f(n := row(g), 2), g.i(n, hi=4), 0), (g.f(2), g.of([2], "u8"))])(repeat_interleave)


@general("roll", cases=lambda g: [
    (g.f(few(g), row(g, 3)), 1, 1), (g.f(side(g), 2), -4, 0), (g.f(2, row(g, 3)), 2), (g.f(3, row(g, 3)), [1, -1], [1, 0]),
    (any_of(g, "i32", 3), 3, 0), (plain(g, 2, 0), 1, 1)],
    refuse=lambda g: [(plain(g, 2), 1, 1), (plain(g, 2, 2), [1, 1]), (plain(g, 2, 2), 1, [0, 1]), (plain(g, 2), 0.5)])
def roll(x, shifts, axes=None):
    return x.roll(shifts) if axes is None else x.roll(shifts, axes)


@general("meshgrid", cases=lambda g: [
    ([g.f(side(g, 2)), g.f(row(g, 3))],), ([g.f(2), g.f(side(g)), g.f(1)], "xy"), ([any_of(g, "i32", 2)], "xy")],
    refuse=lambda g: [([plain(g, 2, 2)],), ([plain(g, 2)], "ji"), ([plain(g, 1)] * 9,), ([plain(g, 2), g.i(2, hi=2)],)])
def meshgrid(vectors, indexing="ij"):
    return list(torch.meshgrid(vectors, indexing=indexing))


for name in ("tril", "triu"):
    general(name, refuse=lambda g: [(plain(g, 3),)], cases=lambda g: [
        (g.f(side(g), row(g, 3)),), (g.f(2, side(g, 2), row(g, 3)), 1), (g.f(side(g), 2), -1), (g.f(2, 2), 5),
        (g.f(2, 2), -5), (g.of([[1, 1], [1, 1]], "bool"),), (g.of([[NAN, INF], [INF, 1]]),), (plain(g, 0, 2),)])(
        getattr(torch, name))


@general("pad, from inside", cases=lambda g: [case + (0, mode) for mode in ("reflect", "replicate", "circular") for case in [
    (g.f(1, side(g, 2), row(g, 3)), [0, 1, [2, 1]]), (g.f(long(g, 3)), [[0, 2]]), (any_of(g, "i32", 2, 2), [[1, 0], 0])]] + [
    (g.f(2, 1, 2), [[1, 0], 0, 0], 0, "reflect"),
    (g.f(2, 1), [0, 5], 0, "replicate"), (g.f(6), 5, 0, "reflect"), (g.f(5), 5, 0, "circular")],
    refuse=lambda g: [(plain(g, 2), 2, 0, "reflect"), (plain(g, 2), 3, 0, "circular"), (plain(g, 0), 1, 0, "replicate"),
                      (plain(g, 2, 2, 3, 3), [1, 1, 1, 1], 0, "replicate"), (plain(g, 2, 3, 3), 1, 0, "circular"),
                      (plain(g, 3), 1, 1, "reflect"), (plain(g, 3), 1, 0, "mirror")])
def pad(x, widths, value, mode):
    flat = [w for pair in reversed(pairs_of(widths, x.dim())) for w in pair]
    return F.pad(x[None, None], flat, mode)[0, 0]


# Random choices, by the rules of docs/reference/ops/random.md

def fractions(count, digits):
    """Integers of `digits` words each, lowest first."""
    stream = words(count * digits, 0).tolist()
    return [sum(w << 32 * k for k, w in enumerate(stream[i * digits:(i + 1) * digits])) for i in range(count)]


@op("randInt", diff=False, cases=lambda g: [
    (0, 10, [few(g), long(g)]), (-2**31, 2**31, [5]), (-3, -2, [2]), (250, 256, [3], "u8"), (0, 2, [9], "bool"),
    (-5, 5, [3], "i64"), (-2**62, 2**63 - 1, [long(g, 3)], "i64"), (0, 3, [0])],
    refuse=lambda g: [(3, 3, [2]), (0, 2**31 + 1, [2]), (-1, 2, [2], "u8"), (0, 2, [2], "f32"), (0, 2, [-1]), (5, [2])])
def rand_int(low, high, shape, dtype="i32"):
    digits = 4 if high - low > 2**32 else 2
    draws = [low + ((high - low) * f >> 32 * digits) for f in fractions(math.prod(shape), digits)]
    return M(torch.tensor(draws, dtype=torch.int64).reshape(shape), dtype)


@op("randPerm", diff=False, cases=lambda g: [(long(g, 9),), (1,), (0,)], refuse=lambda g: [(-1,), (2**31,)])
def rand_perm(n):
    order = list(range(n))
    for i, f in enumerate(fractions(n, 2)):
        j = (i + 1) * f >> 64
        order[i], order[j] = order[j], order[i]
    return torch.tensor(order, dtype=torch.int64)


@general("bernoulli", diff=False, cases=lambda g: [(g.f(few(g), long(g), lo=0, hi=1),), (g.of([0, 1, 0, 1]),)],
         refuse=lambda g: [(g.of([0.5, p]),) for p in (-0.1, 1.1, NAN)] + [(g.i(2, hi=2),)])
def bernoulli(p):
    return (uniform(p.shape, 0) < p).double()


def by_halves(weights, count):
    levels = (weights.shape[1] - 1).bit_length()
    weights = F.pad(weights, (0, 2**levels - weights.shape[1]))
    chosen = torch.zeros(len(weights), count, dtype=torch.int64)
    for level in range(levels):
        totals = weights.reshape(len(weights), -1, 2**(level + 1)).sum(1)
        first, second = totals.gather(1, chosen), totals.gather(1, chosen + 2**level)
        u = (words(chosen.numel(), 0, level) >> 8).double().reshape(chosen.shape) / 2**24
        chosen = chosen + 2**level * (u >= first / (first + second))
    return chosen


@op("multinomial", diff=False, cases=lambda g: [
    (g.f(few(g, 4), long(g), lo=0, hi=2),), (g.f(2, 2, row(g, 5), lo=0, hi=1), 3), (g.of([0, 1, 0, 5, 2]), 3),
    (g.f(few(g), row(g, 5), lo=0, hi=1), 9, True), (g.of([0, 1, 0, 5, 0, 0]), 12, True), (g.of([2]), 2, True),
    (plain(g, 0, 3), 2), (plain(g, 0, 3), 2, True)],
    refuse=lambda g: [(g.of([1, w]), count, True) for w in (-1, NAN, INF) for count in (1, 2)] + [
        (g.of([[1, 1], [0, 0]]),), (g.of([0, 0]), 2, True), (g.of([1, 0, 1]), 3), (g.of([1, 1]), 3), (g.of([1, 1]), 0),
        (plain(g, 0),)])
def multinomial(weights, count=1, replacement=False):
    rows = weights.reshape(-1, weights.shape[-1])
    if len(rows) == 0:
        chosen = rows.long()[:, :count]
    elif replacement and count > 1:
        chosen = by_halves(rows, count)
    else:
        u = (words(rows.numel(), 0).double().reshape(rows.shape) + 0.5) / 2**32
        chosen = (rows.log() - (-(-u).log1p()).log()).topk(count).indices
    return chosen.reshape(*weights.shape[:-1], count)
