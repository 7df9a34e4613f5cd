"""General array operators: products, views, reductions, comparisons, indexing, windows, Threefry."""
import math
from types import SimpleNamespace

import numpy as np
import torch
import torch.nn.functional as F

from caselib import DTYPES, REGISTRY, M, op

INF, NAN = math.inf, math.nan
I32_MIN, I32_MAX, I64_MIN, BEYOND_F64 = -2**31, 2**31 - 1, -2**63, 2**53 + 1
TOL = {"f64": 1e-10, "f16": 2e-3, "bf16": 1.6e-2}
TOL_F64_GRADIENT = 1e-8  # caselib writes gradients with nine digits
CASE = SimpleNamespace(dtype=None)


def matrices(v):
    return [v] if isinstance(v, M) else [m for x in v for m in matrices(x)] if isinstance(v, (list, tuple)) else []


def typed(v, dtype):
    """Labels plain tensors with `dtype`, wrapping integers into its range. A result without axes becomes [1]."""
    if isinstance(v, dict):
        return {k: typed(x, dtype) for k, x in v.items()}
    if isinstance(v, list):
        return [typed(x, dtype) for x in v]
    if not isinstance(v, torch.Tensor):
        return v
    v = torch.atleast_1d(v)
    return M(v if DTYPES[dtype].is_floating_point else v.long().to(DTYPES[dtype]).long(), dtype)


def general(name, *, cases, refuse=None, skip=0, **options):
    """`op`, with the result dtype and the tolerance following the dtype of each case.

    That dtype is the one the call names, else that of its first matrix after `skip` arguments. caselib hands a
    reference neither, so the cases are yielded one at a time and CASE describes the one being solved.
    """
    def register(reference):
        def each(g):
            for args in cases(g):
                named = [a for a in args if isinstance(a, str) and a in DTYPES]
                CASE.dtype = (named + [m.dtype for m in matrices(args[skip:])] + ["f32"])[0]
                tracked = CASE.dtype == "f64" and options.get("diff", True) and any(m.grad for m in matrices(args))
                REGISTRY[name]["tol"] = TOL_F64_GRADIENT if tracked else TOL.get(CASE.dtype, 1e-4)
                yield args
            CASE.dtype = None

        def solve(*args):
            assert CASE.dtype, "each case must be solved before the next is drawn"
            return typed(reference(*args), CASE.dtype)

        op(name, cases=each, refuse=refuse, **options)(solve)
        return reference
    return register


def adopt(v):
    """A Lua number as a tensor holding what the case's dtype can."""
    if isinstance(v, torch.Tensor):
        return v
    stored = DTYPES[CASE.dtype]
    wide = torch.float64 if stored.is_floating_point else torch.int64
    return torch.tensor(v, dtype=wide).to(stored).to(wide)


def few(g, small=2): return g.n(small, (2, 5))
def side(g, small=3): return g.n(small, (9, 40))
def row(g, small=4): return g.n(small, (9, 300))
def long(g, small=5): return g.n(small, (1025, 2500))


def any_of(g, dtype, *shape, **options):
    """Random values of `dtype` without a gradient; i64 ones do not fit a double."""
    if DTYPES[dtype].is_floating_point:
        return g.f(*shape, grad=False, dtype=dtype, **options)
    lo, hi = {"bool": (0, 2), "u8": (0, 256), "i32": (-1000, 1000), "i64": (-2**60, 2**60)}[dtype]
    return g.i(*shape, lo=lo, hi=hi, dtype=dtype)


def tied(g, *shape, dtype="f32", grad=False):
    return g.of(g.i(*shape, hi=3).t, dtype, grad)


def plain(g, *shape):
    """A matrix whose values do not matter."""
    return g.of(torch.ones(shape))


def ints(g, *shape):
    return g.of(torch.zeros(shape), "i32")


# Products

def matmul_cases(g):
    m, k, n, v, b = g.n(2, (33, 70)), g.n(3, (65, 140)), g.n(4, (33, 70)), long(g, 3), few(g)
    p, q, r = side(g, 2), side(g), side(g, 2)
    return [(g.f(m, k), g.f(k, n)), (g.f(v), g.f(v)), (g.f(q), g.f(b, q, r)), (g.f(b, p, q), g.f(q)),
            (g.f(2, 1, p, q), g.f(3, q, r)), (g.f(b, p, q), g.f(q, 1)), (plain(g, 2, 0), plain(g, 0, 3)),
            (g.f(p, q, dtype="f64"), g.f(q, r, dtype="f64")), (g.of([[65536, 3]], "i32"), g.of([[65537], [-2]], "i32")),
            *[(any_of(g, d, p, k), any_of(g, d, k, r)) for d in ("f16", "bf16", "i32")]]


@general("matmul", cases=matmul_cases, refuse=lambda g: [
    (plain(g, 2, 3), plain(g, 2, 3)), (plain(g, 2, 1, 1), plain(g, 3, 1, 1)), (plain(g, 2), ints(g, 2))])
def matmul(a, b):
    return a @ b


def gemm_cases(g):
    m, k, n = side(g, 2), g.n(3, (33, 90)), side(g, 4)
    return [(g.f(m, k), g.f(k, n)), (g.f(k, m), g.f(k, n), g.f(m, n), 0.5, -2, True),
            (g.f(2, m, k), g.f(n, k), g.f(n), 1, 1, False, True), (g.f(k, m), g.f(n, k), None, -1.5, 1, True, True),
            (g.f(1, k), g.f(k, 2), g.of([[NAN, INF]]), 2, 0),
            *[(any_of(g, d, m, k), any_of(g, d, k, 2), any_of(g, d, m, 1), 2, -3) for d in ("f64", "f16", "i32")]]


@general("gemm", cases=gemm_cases, refuse=lambda g: [
    (plain(g, 2, 3), plain(g, 3, 4), None, 1, 1, True), (plain(g, 1, 2), plain(g, 2, 2), plain(g, 3, 2)),
    (plain(g, 2), plain(g, 2, 2))])
def gemm(a, b, c=None, alpha=1, beta=1, trans_a=False, trans_b=False):
    product = alpha * ((a.mT if trans_a else a) @ (b.mT if trans_b else b))
    return product if c is None or beta == 0 else product + beta * c


@general("outer", refuse=lambda g: [(plain(g, 2, 2), plain(g, 2))], cases=lambda g: [
    (g.f(side(g)), g.f(row(g))), (g.f(1), g.f(long(g, 2))),
    *[(any_of(g, d, side(g, 2)), any_of(g, d, side(g))) for d in ("bf16", "i32")]])
def outer(a, b):
    return torch.outer(a, b)


# Views and layout

@general("permute", refuse=lambda g: [(plain(g, 2, 3), [0, -2]), (plain(g, 2, 3), [0])], cases=lambda g: [
    (g.f(few(g), side(g), side(g, 2)), [2, 0, 1]), (g.f(2, few(g, 1), side(g), few(g), 1), [-2, 0, 4, 2, 1]),
    *[(any_of(g, d, side(g, 2), row(g, 3)), [1, 0]) for d in ("f16", "i64", "u8")]])
def permute(x, axes):
    return x.permute(axes)


def expand_cases(g):
    m, n = side(g, 2), row(g, 3)
    return [(g.f(m, 1), [m, n]), (g.f(1, n), [2, few(g), -1]), (g.f(1), [long(g, 3)]), (any_of(g, "u8", n), [m, n])]


@general("expand", cases=expand_cases,
         refuse=lambda g: [(plain(g, 2, 3), [4, 3]), (plain(g, 1, 3), [3]), (plain(g, 3), [-1, 3])])
def expand(x, shape):
    return x.expand(shape)


def axes_of(x, axes):
    return list(range(x.dim())) if axes is None else [axes] if isinstance(axes, int) else axes


@general("flip", refuse=lambda g: [(plain(g, 2, 3), 2), (plain(g, 2, 3), [1, -1])], cases=lambda g: [
    (g.f(few(g), row(g, 3)),), (g.f(long(g, 3), 2), 0), (g.f(few(g), few(g), side(g)), [0, -1]),
    *[(any_of(g, d, 2, row(g, 3)), -1) for d in ("bf16", "i64")]])
def flip(x, axes=None):
    return x.flip(axes_of(x, axes))


@general("squeeze", refuse=lambda g: [(plain(g, 1, 3), 1), (plain(g, 1, 3), 2)], cases=lambda g: [
    (g.f(1, row(g, 3), 1, 2),), (g.f(1, row(g, 3), 1), -1), (g.f(1, 1),), (any_of(g, "i32", 1, row(g), 1, 1), [0, 2])])
def squeeze(x, axes=None):
    return x.squeeze(axes_of(x, axes))


@general("unsqueeze", refuse=lambda g: [(plain(g, 2), 2), (plain(g, 2), -3)], cases=lambda g: [
    (g.f(2, row(g, 3)), 1), (g.f(row(g, 3)), -1), (g.f(1), 0), (any_of(g, "f16", 2, row(g, 2)), -3)])
def unsqueeze(x, axis):
    return x.unsqueeze(axis)


def pick(x, index):
    """NumPy's basic indexing, which unlike PyTorch's takes negative steps."""
    key = tuple(e if isinstance(e, int) else slice(*(e + [None] * 3)[:3]) for e in index)
    return torch.tensor(np.array(np.arange(x.numel()).reshape(x.shape)[key]))


@general("subscript", cases=lambda g: [
    (g.f(side(g), row(g)), [[1], [0, -1, 2]]), (g.f(few(g), side(g), side(g, 2)), [[], -1]),
    (g.f(few(g), long(g)), [[None, None, -1], [-2, 0, -2]]), (g.f(2, row(g, 2)), [1, 0]),
    (any_of(g, "i64", row(g)), [[-9999, 9999, 3]]), (any_of(g, "u8", side(g), row(g)), [[9999, -9999, -2], [1, 4]]),
    (any_of(g, "f16", side(g), 3), [[], 1]), (plain(g, 3, 2), [[2, 1]])],
    refuse=lambda g: [(plain(g, 2), [2]), (plain(g, 2), [0, 0]), (plain(g, 2), [[0, 2, 0]])])
def subscript(x, index):
    return x.flatten()[pick(x, index)]


@general("unstack", refuse=lambda g: [(plain(g, 2, 3), 2)], cases=lambda g: [
    (g.f(few(g), row(g, 3)),), (g.f(side(g, 2), few(g), side(g, 2)), -2), (any_of(g, "i32", 3),)])
def unstack(x, axis=0):
    return list(x.unbind(axis))


@general("contiguous", cases=lambda g: [(g.f(few(g), row(g, 3)),), (any_of(g, "i64", row(g, 2)),)])
def contiguous(x):
    return x.clone()


def assign_cases(g):
    m, n = side(g), row(g)
    return [(g.f(m, n), g.f(n)), (g.f(m, n), 2.5, [[None, None, 2], [1, -1]]),
            (g.f(m, n), g.f(m), [[None, None, -1], -2]),
            (any_of(g, "i64", n), BEYOND_F64, [-1]), (any_of(g, "u8", m, n), any_of(g, "u8", m, 1), [[], [1, None, 2]]),
            (any_of(g, "f16", 2, n), any_of(g, "f16", n), [1])]


@general("assign", cases=assign_cases, diff=False, mutates=(0,), refuse=lambda g: [
    (plain(g, 3), plain(g, 2, 3)), (ints(g, 3), plain(g, 3)), (ints(g, 3), 0.5), (plain(g, 3), 0, [3])])
def assign(dst, src, index=None):
    dst.view(-1)[pick(dst, index or [])] = adopt(src).to(dst.dtype)


def stack_cases(g):
    m, n = few(g), row(g, 3)
    return [([g.f(m, n), g.f(m, n)],), ([g.f(n) for _ in range(3)], -1), ([g.f(m, 2)], 1), ([g.f(1), g.f(1)], 0),
            *[([any_of(g, d, m, n) for _ in range(2)], 1) for d in ("bf16", "u8")]]


@general("stack", cases=stack_cases,
         refuse=lambda g: [([],), ([plain(g, 2), plain(g, 3)],), ([plain(g, 1), plain(g, 1)],)])
def stack(inputs, axis=0):
    return torch.stack(inputs, axis)


def per_axis(v, count):
    return [v] * count if isinstance(v, int) else v


def pairs_of(widths, count):
    return [per_axis(w, 2) for w in per_axis(widths, count)]


@general("pad", cases=lambda g: [
    (g.f(few(g), row(g, 3)), [[1, 0], [0, 2]]), (g.f(2, side(g, 1), side(g, 2)), [0, 1, [2, 1]], -1.5),
    (g.f(long(g, 2)), 2, -INF), (any_of(g, "i64", row(g, 2)), [[1, 2]], BEYOND_F64),
    (any_of(g, "u8", 2, row(g, 2)), 1, 255), (any_of(g, "f16", row(g, 2)), [[3, 0]], 0.1)],
    refuse=lambda g: [(plain(g, 2, 2), [[1, 1]]), (plain(g, 3), [[-1, 0]]), (g.of([1], "u8"), 1, 256)])
def pad(x, widths, value=0):
    flat = [w for pair in reversed(pairs_of(widths, x.dim())) for w in pair]
    return torch.where(F.pad(torch.ones_like(x), flat) == 1, F.pad(x, flat), adopt(value))


# Reductions

def reduction(name, function, extra, refuse=lambda g: [], values=lambda g, *shape, **o: g.f(*shape, **o), widen=False):
    def cases(g):
        return [(values(g, few(g), long(g, 3)),), (values(g, few(g), row(g, 3)), -1),
                (values(g, side(g, 2), few(g, 3), few(g)), [0, -1], True), (values(g, long(g, 2), 2), [0]),
                (values(g, 2, row(g, 2), dtype="f64"), 1, True), (values(g, row(g, 3), 2, dtype="f16", grad=False), 0),
                (values(g, 2), []), *extra(g)]

    @general(name, cases=cases, refuse=lambda g: [(plain(g, 2, 2), 2), (plain(g, 2, 2), [1, -1]), *refuse(g)])
    def reference(x, axes=None, keep_dims=False):
        axes = sorted(a % x.dim() for a in axes_of(x, axes))
        kept = [n for a, n in enumerate(x.shape) if a not in axes]
        rows = x.movedim(axes, list(range(len(kept), x.dim()))).reshape(*kept, math.prod(x.shape[a] for a in axes))
        out = function(rows, -1).reshape([1 if a in axes else n for a, n in enumerate(x.shape)] if keep_dims else kept)
        return typed(out, "i32") if widen and CASE.dtype in ("u8", "bool") else out


def near_one(g, *shape, grad=True, dtype="f32"):
    """Factors of either sign whose product stays near 1 however many there are."""
    spread = 0.5 / math.sqrt(math.prod(shape))
    sign = g.i(*shape, hi=2).t * 2 - 1
    return g.of(g.f(*shape, scale=spread, dtype="f64").t.exp() * sign, dtype, grad)


def extreme_cases(g):
    return [(tied(g, few(g), row(g), grad=True), 1), (g.of([[1, NAN, 2], [-INF, -INF, -INF], [INF, INF, INF]]), 1),
            (g.of([[-3, -2], [2, 3]], "i32"), 1), (any_of(g, "i64", 2, row(g, 3)), 1), (any_of(g, "u8", row(g)),),
            (g.of([[0, 0], [0, 1], [1, 1]], "bool"), 1)]


reduction("reduceSum", torch.sum, widen=True, refuse=lambda g: [(g.of([I32_MAX, 1], "i32"),)], extra=lambda g: [
    (g.of(torch.ones(g.n(300, (1025, 2500))), "bf16"),), (g.i(2, row(g), lo=100, hi=256, dtype="u8"), 1),
    (g.of([I32_MAX, 2, -2], "i32"),), (any_of(g, "bool", 2, long(g)), 1),
    (any_of(g, "i64", 3, row(g, 2)), 0), (plain(g, 2, 0), 1)])
reduction("reduceMean", torch.mean, extra=lambda g: [
    (g.f(2, row(g), lo=40000, hi=60000, dtype="f16", grad=False), -1), (any_of(g, "bf16", few(g), row(g)), None, True)])
reduction("reduceProd", torch.prod, values=near_one, widen=True,
          refuse=lambda g: [(g.of([65536, 65536], "i32"),)], extra=lambda g: [
    (g.of([[2, 0, 3], [0, 5, 0]], grad=True), 1), (g.of([200, 3], "u8"),), (g.of([65536, -32768], "i32"),),
    (plain(g, 0, 2), 0)])
reduction("reduceMax", torch.amax, extreme_cases, lambda g: [(plain(g, 2, 0), 1)])
reduction("reduceMin", torch.amin, extreme_cases, lambda g: [(plain(g, 2, 0), 1)])


def position(name, function):
    @general(name, diff=False, refuse=lambda g: [(plain(g, 2, 2), -3), (plain(g, 2, 0),)], cases=lambda g: [
        (g.f(few(g), long(g)),), (g.f(few(g), side(g), side(g, 2)), 1, True), (tied(g, few(g, 3), row(g, 6)),),
        (g.of([[1, NAN, INF, NAN], [-INF] * 4, [INF] * 4]), 1), (g.of([BEYOND_F64 - 1, BEYOND_F64, -5, -5], "i64"),),
        *[(any_of(g, d, row(g), 2), 0) for d in ("bf16", "u8")]])
    def reference(x, axis=-1, keep_dims=False):
        return typed(function(x, axis, keep_dims), "i32")


position("argMaxAlong", torch.argmax)
position("argMinAlong", torch.argmin)


@general("cumsum", refuse=lambda g: [(plain(g, 2, 2), 2), (g.of([I32_MIN, -1, 1], "i32"),)], cases=lambda g: [
    (g.f(few(g), long(g)),), (g.f(few(g), side(g), side(g, 2)), 1), (g.f(row(g), 1, dtype="f64"), 0),
    (g.of([256] + [1] * g.n(16, (100, 300)), "bf16"),), (g.i(row(g), lo=100, hi=256, dtype="u8"),),
    (any_of(g, "i64", 3, row(g, 2)), -2), (any_of(g, "bool", long(g)),)])
def cumsum(x, axis=-1):
    return typed(x.cumsum(axis), "i32" if CASE.dtype in ("u8", "bool") else CASE.dtype)


@general("sort", diff=("values",), refuse=lambda g: [(plain(g, 2, 2), 2)], cases=lambda g: [
    (g.f(2, long(g)),), (g.f(few(g), side(g), few(g)), 1, True), (tied(g, 2, row(g, 6), grad=True),),
    (tied(g, row(g, 6), dtype="u8"), 0, True), (g.of([NAN, 1, INF, NAN, -INF]),), (g.of([1, NAN, INF, NAN]), 0, True),
    *[(any_of(g, d, row(g)),) for d in ("f64", "f16", "i64", "bool")]])
def sort(x, axis=-1, descending=False):
    values, indices = x.sort(dim=axis, descending=descending, stable=True)
    return dict(values=values, indices=M(indices, "i32"))


# Two operands

def binary(name, function, cases, refuse=lambda g: [], **options):
    @general(name, cases=cases, **options,
             refuse=lambda g: [(ints(g, 2), ints(g, 3)), *refuse(g)])
    def reference(a, b):
        return function(adopt(a), adopt(b))


def extreme_pair_cases(g):
    m, n, k = few(g), row(g, 3), long(g, 4)
    return [(g.f(m, n), g.f(n)), (tied(g, k, grad=True), tied(g, k, grad=True)), (0.25, g.f(n, dtype="f64")),
            (g.of([NAN, 1, -INF, INF]), g.of([1, NAN, 2, 2])), (any_of(g, "i32", n), -7),
            *[(any_of(g, d, m, 1), any_of(g, d, n)) for d in ("bf16", "i64", "u8")]]


binary("maximum", torch.maximum, extreme_pair_cases, lambda g: [(1, 2)])
binary("minimum", torch.minimum, extreme_pair_cases)


def quotient_cases(g):
    def clear_of_steps(dtype, grad, *shape):
        b = g.of(g.f(shape[-1], lo=0.5, hi=2).t * (g.i(shape[-1], hi=2).t * 2 - 1), dtype, grad)
        return g.of(b.t * (g.i(*shape, lo=-5, hi=5).t + g.f(*shape, lo=0.2, hi=0.8).t), dtype, grad), b

    n = long(g)
    return [clear_of_steps("f32", True, few(g), row(g, 3)), clear_of_steps("f64", False, row(g, 3)),
            clear_of_steps("f16", False, row(g, 3)), (g.of([7.5, -7.5, 6, -21, 0], grad=True), -3),
            (g.of([1, -1, 0]), 0), (g.i(n, lo=I32_MIN, hi=I32_MAX), g.i(n, lo=-9, hi=10)),
            (g.of([7, -7, 7, -7, 6, 5, 0, I32_MIN], "i32"), g.of([2, 2, -2, -2, -3, 0, 0, -1], "i32")),
            (g.of([BEYOND_F64, -BEYOND_F64, 5, I64_MIN], "i64"), g.of([2, 10, 0, -1], "i64")),
            (200, g.of([0, 1, 7, 255], "u8"))]


def whole(function, a, b):
    """Python's integers floor as Lua's do; a zero divisor gives 0 and the result wraps to 64 bits."""
    a, b = torch.broadcast_tensors(a, b)
    values = [function(x, y) if y else 0 for x, y in zip(a.flatten().tolist(), b.flatten().tolist())]
    return torch.tensor([(v - I64_MIN) % 2**64 + I64_MIN for v in values]).reshape(a.shape)


binary("idiv", lambda a, b: (a / b).floor() if a.is_floating_point() else whole(int.__floordiv__, a, b),
       quotient_cases, diff=False)
binary("mod", lambda a, b: a.remainder(b) if a.is_floating_point() else whole(int.__mod__, a, b), quotient_cases)


def power_cases(g):
    m, n = few(g), row(g, 3)
    return [(g.f(m, n, lo=0.5, hi=2), g.f(n, lo=-2, hi=2)), (g.f(long(g, 3), lo=-2, hi=2), 3), (2, g.f(n)),
            (g.of([0, 0, 2], grad=True), g.of([0, 2, 0], grad=True)), (g.of([-2, -2, 0, -8]), g.of([2, -3, -1, 0.5])),
            *[(any_of(g, d, n, lo=0.5, hi=2), any_of(g, d, n, lo=-2, hi=2)) for d in ("f64", "f16")],
            (g.of([3, -2, 0, 3, 2, 1, -1, -1, 0], "i32"), g.of([4, 3, 0, 21, -1, -5, -3, -4, -1], "i32")),
            (g.of([3, -7], "i64"), 21)]


binary("power", torch.pow, power_cases)


def comparison_cases(g):
    m, n, k = few(g), row(g), long(g, 6)
    return [(tied(g, k), tied(g, k)), (tied(g, m, 1, dtype="u8"), tied(g, n, dtype="u8")),
            (g.of([0.05, 0.1, 0.2]), 0.1),
            (0.1, g.of([0.05, 0.1, 0.2], "bf16")), (g.of([NAN, 1, NAN, INF, -INF]), g.of([1, NAN, NAN, INF, 0])),
            (g.of([1 - 1e-12, 1, 1 + 1e-12], "f64"), 1),
            (g.of([-1, BEYOND_F64 - 1, BEYOND_F64, BEYOND_F64 + 1], "i64"), BEYOND_F64)]


for comparison in ("lt", "le", "gt", "ge", "eq", "ne"):
    binary(comparison, lambda a, b, f=getattr(torch, comparison): M(f(a, b).long(), "bool"), comparison_cases,
           diff=False)


def bitwise_cases(g):
    m, n, k = few(g), row(g, 3), long(g, 4)
    return [(g.i(k, lo=I32_MIN, hi=I32_MAX), g.i(k, lo=I32_MIN, hi=I32_MAX)), (any_of(g, "i32", n), -16),
            *[(any_of(g, d, m, 1), any_of(g, d, n)) for d in ("i64", "u8", "bool")]]


for word in ("And", "Or", "Xor"):
    binary("bitwise" + word, getattr(torch, "bitwise_" + word.lower()), bitwise_cases,
           lambda g: [(plain(g, 2), plain(g, 2))], diff=False)


@general("bitwiseNot", diff=False, refuse=lambda g: [(plain(g, 2),)],
         cases=lambda g: [(any_of(g, d, long(g)),) for d in ("bool", "u8", "i32", "i64")])
def bitwise_not(x):
    return ~x.to(DTYPES[CASE.dtype])


def where_cases(g):
    m, n, k = few(g), row(g, 3), long(g, 4)
    return [(any_of(g, "bool", k), g.f(k), g.f(k)), (tied(g, m, n, dtype="i32"), g.f(m, 1), g.f(n)),
            (g.of([0.5, 0, -1]), g.f(2, 3), -INF), (tied(g, n, dtype="u8"), 1, -2),
            (g.of([1, 0], "u8"), g.of([1, NAN], grad=True), g.of([INF, 2], grad=True)),
            *[(tied(g, n, dtype="u8"), 7, any_of(g, d, n)) for d in ("f16", "i64")]]


@general("where", cases=where_cases, skip=1,
         refuse=lambda g: [(ints(g, 2), plain(g, 3), 0)])
def where(condition, a, b):
    return torch.where(condition != 0, adopt(a), adopt(b))


class LuaFunction(int):
    """A function argument. caselib writes a number by its repr, which here is Lua source."""

    def __new__(cls, parameters, expression):
        self = super().__new__(cls)
        self.source = f"function({parameters}) return {expression} end"
        self.call = eval(f"lambda {parameters}: {expression}")  # the expressions used mean the same in both languages
        return self

    def __repr__(self):
        return self.source


@general("map", diff=False, reads=True, cases=lambda g: [
    (LuaFunction("x", "x * x - 1"), g.f(few(g), row(g, 3))),
    (LuaFunction("a, b, c", "a * b + c"), *[any_of(g, "f64", *shape) for shape in ([2, 1], [row(g, 3)], [1])]),
    (LuaFunction("x", "x // 3"), any_of(g, "i64", row(g, 3)))],
    refuse=lambda g: [(LuaFunction("x", "'text'"), plain(g, 2)), (LuaFunction("x", "0.5"), ints(g, 2))])
def map_(function, *inputs):
    return function.call(*torch.broadcast_tensors(*inputs))


# One operand

def smooth(name, function, lo, hi, edge):
    general(name, cases=lambda g: [
        (g.f(2, long(g, 3), lo=lo, hi=hi),), (g.of(edge),),
        *[(any_of(g, d, row(g, 3), lo=lo, hi=hi),) for d in ("f64", "f16", "bf16")]])(function)


smooth("tan", torch.tan, -1.3, 1.3, [0, 2.5, -4, 10, NAN])
smooth("sinh", torch.sinh, -3, 3, [0, 80, -80, INF, -INF])
smooth("cosh", torch.cosh, -3, 3, [0, 80, -80, INF, -INF])
smooth("log2", torch.log2, 0.1, 9, [1, 1024, 1e-30, 0, -1, INF])
smooth("exp2", torch.exp2, -4, 4, [0, 3, -200, -INF, INF])
smooth("erf", torch.erf, -3, 3, [0, 6, -30, INF, -INF])


def stepped(name, function):
    general(name, diff=False, cases=lambda g: [
        (g.f(long(g, 4), scale=3),), (g.of([-2.5, -1.5, -0.5, 0, 0.49999997, 0.5, 1.5, 2.5, 3]),),
        (g.of([NAN, INF, -INF, 3e9, -3e9]),), (g.of([-BEYOND_F64, 0, BEYOND_F64], "i64"),),
        *[(any_of(g, d, row(g, 3), scale=3),) for d in ("f64", "bf16")]])(function)


stepped("heaviside", lambda x: (x > 0).to(x.dtype))
stepped("sign", lambda x: torch.where(x.isnan(), x, x.sign()))
stepped("floor", torch.floor)
stepped("ceil", torch.ceil)
stepped("round", torch.round)


def with_nans(g, dtype, *shape):
    return g.of(torch.tensor([NAN, INF, -INF, 0, 1.5])[torch.arange(math.prod(shape)).reshape(shape) % 5], dtype)


@general("isnan", diff=False, cases=lambda g: [
    (with_nans(g, "f32", 2, long(g, 3)),), *[(with_nans(g, d, row(g, 5)),) for d in ("f64", "f16", "bf16")],
    (g.of([-1, I32_MAX], "i32"),)])
def isnan(x):
    return M(x.isnan().long(), "bool")


# Indexing and structure

def gather_cases(g):
    m, n, k = few(g), row(g), side(g)
    return [(g.f(m, n), g.i(m, long(g, 3), hi=n), -1), (g.f(m, k, 2), g.i(m, side(g, 4), 2, hi=k, dtype="i64"), 1),
            (g.f(3, 2), g.of([[-1, 2], [0, -1], [0, 1]], "i32"), 0, -1), (g.f(3), tied(g, row(g, 6), dtype="u8"), 0, 1),
            *[(any_of(g, d, m, n), g.i(m, 2, hi=n), 1) for d in ("f16", "i64")]]


@general("gatherAlong", cases=gather_cases, refuse=lambda g: [
    (plain(g, 3), g.of([1, 0, 1], "bool"), 0), (plain(g, 3), g.of([3], "i32"), 0),
    (plain(g, 3), g.of([-1], "i32"), 0), (plain(g, 2, 3), ints(g, 3, 1), 1),
    (plain(g, 3), plain(g, 1), 0)])
def gather_along(x, indices, axis, ignore_index=None):
    live = torch.ones_like(indices, dtype=torch.bool) if ignore_index is None else indices != ignore_index
    return torch.where(live, x.gather(axis, indices * live), 0)


def scatter_cases(g):
    m, n, k, j = few(g), row(g), side(g), long(g, 4)
    holes = g.of([[-1, 2], [0, -1], [0, 1]], "i32")
    return [(g.f(m, n), g.i(m, k, hi=n), g.f(m, k), -1), (g.f(k, 2), g.i(j, 2, hi=k, dtype="i64"), g.f(j, 2), 0, "add"),
            (g.f(4), tied(g, j, dtype="u8"), g.f(j), 0, "set"), (g.f(3, 2), holes, g.f(2), 0, "set", -1),
            (g.f(3, 2), holes, g.f(3, 2), 0, "add", -1), (ints(g, k), g.i(j, hi=k), 1, 0, "add"),
            *[(any_of(g, d, n), g.i(k, hi=n), any_of(g, d, k), 0, "add") for d in ("f64", "bf16", "u8")]]


@general("scatterAlong", cases=scatter_cases, refuse=lambda g: [
    (plain(g, 3), g.of([3], "i32"), 1, 0), (plain(g, 3), ints(g, 2), plain(g, 3), 0),
    (plain(g, 3), ints(g, 1), 1, 0, "mul")])
def scatter_along(x, indices, src, axis, mode="set", ignore_index=None):
    size, src = x.shape[axis], adopt(src).to(x.dtype).expand(indices.shape)
    if ignore_index is not None:
        indices = indices.masked_fill(indices == ignore_index, size)
    out = torch.cat([x, x.narrow(axis, 0, 1)], axis)  # the extra slot takes what is ignored
    if mode == "add":
        return out.scatter_add(axis, indices, src).narrow(axis, 0, size)
    order = torch.ones_like(indices).cumsum(axis) - 1
    last = torch.full(out.shape, -1).scatter_reduce(axis, indices, order, "amax")
    return torch.where(last >= 0, src.gather(axis, last.clamp(min=0)), out).narrow(axis, 0, size)


@general("diag", refuse=lambda g: [(plain(g, 2), 0.5)], cases=lambda g: [
    (g.f(side(g)),), (g.f(side(g, 2)), -1), (g.f(side(g), side(g, 4)),), (g.f(few(g), side(g, 2), side(g)), 1),
    (any_of(g, "i64", side(g), side(g, 2)), -1), (any_of(g, "f16", side(g, 2)), 2)])
def diag(x, offset=0):
    return x.diag(offset) if x.dim() == 1 else x.diagonal(offset, -2, -1)


def fill_diagonal_cases(g):
    n = side(g)
    return [(g.f(n, side(g, 4)), 2.5), (g.f(2, n, n), g.f(n - 1), -1), (any_of(g, "u8", n + 1, n), any_of(g, "u8", n)),
            (any_of(g, "bf16", n, n), -3, 1)]


@general("fillDiagonal", cases=fill_diagonal_cases, diff=False, mutates=(0,),
         refuse=lambda g: [(plain(g, 3), 0), (plain(g, 2, 3), plain(g, 3))])
def fill_diagonal(x, value, offset=0):
    x.diagonal(offset, -2, -1).copy_(adopt(value))


@general("band", refuse=lambda g: [(plain(g, 3), 0, 0)], cases=lambda g: [
    (g.f(side(g), row(g)), 1, 0), (g.f(few(g), side(g, 2), side(g)), 0), (g.f(side(g), side(g)), None, -1),
    (g.of([[1, NAN], [INF, 2]]), 0, 0), *[(any_of(g, d, side(g), side(g, 2)), None, 0) for d in ("f16", "i32")]])
def band(x, below=None, above=None):
    x = x if below is None else x.triu(-below)
    return x if above is None else x.tril(above)


# Constructors

@general("arange", diff=False, refuse=lambda g: [(0, 5, 0), (0, INF), (0, 2, 0.5, "i32"), (0, 257, 1, "u8")],
         cases=lambda g: [(long(g),), (row(g, 7), -3, -2), (0.5, row(g, 2), 0.25), (3.0,), (3, 1), (250, 256, 1, "u8"),
                          (0, 0.95, 0.1, "f64"), (0, row(g), 1, "f16"), (BEYOND_F64, BEYOND_F64 + 5, 2, "i64")])
def arange(start, stop=None, step=1, dtype=None):
    start, stop = (0, start) if stop is None else (start, stop)
    integral = all(isinstance(v, int) for v in (start, stop, step))
    dtype = dtype or ("i32" if integral else "f32")
    if not DTYPES[dtype].is_floating_point:
        return M(torch.tensor(range(int(start), int(stop), int(step)), dtype=torch.int64), dtype)
    return M(start + step * torch.arange(max(0, math.ceil((stop - start) / step)), dtype=torch.float64), dtype)


@general("linspace", diff=False, refuse=lambda g: [(0, 1, -1), (0, 4, 5, True, "i32")], cases=lambda g: [
    (-1, 2, long(g)), (3, -1.5, row(g), False), (2, 5, 1), (0, 1, row(g), True, "f64"), (0, 1, row(g), False, "bf16")])
def linspace(start, stop, count, endpoint=True, dtype="f32"):
    return torch.from_numpy(np.linspace(start, stop, count, endpoint))


@general("eye", diff=False, refuse=lambda g: [(-1,), (2, 2, "f8")],
         cases=lambda g: [(side(g),), (side(g, 2), row(g)), (side(g), 2, "i64"), (1, None, "f16")])
def eye(rows, columns=None, dtype="f32"):
    return torch.eye(rows, rows if columns is None else columns, dtype=torch.float64)


def one_hot_cases(g):
    n = row(g)
    return [(g.i(side(g), hi=n), n), (tied(g, few(g), side(g, 2), dtype="u8"), 3, "u8"), (g.of([1], "i64"), n, "bf16")]


@general("oneHot", cases=one_hot_cases, diff=False, skip=1,
         refuse=lambda g: [(g.of([3], "i32"), 3), (g.of([-1], "i32"), 3), (plain(g, 2), 3)])
def one_hot(indices, classes, dtype="f32"):
    return F.one_hot(indices, classes).double()


# Windows

def as_2d(kernel, stride, dilation, padding):
    """F.unfold's options and F.pad's widths; a 1-D window is a 2-D one of height 1."""
    count = len(kernel)
    lift = lambda v: [1] * (2 - count) + per_axis(v, count)
    (top, bottom), (left, right) = [[0, 0]] * (2 - count) + pairs_of(padding, count)
    return dict(kernel_size=lift(kernel), stride=lift(stride), dilation=lift(dilation)), [left, right, top, bottom]


def window_cases(g):
    """(dtype, image shape, kernel, then stride, dilation and padding as far as they are given)."""
    h, w = g.n(3, (9, 20)), g.n(3, (17, 40))
    return [("f32", [1, few(g), h, w], [2, 2]),
            ("f32", [few(g, 1), 1, h, w + 1], [2, 3], [2, 1], [1, 2], [[1, 0], [0, 2]]),
            ("f32", [2, few(g), row(g, 5)], [2], 2, 3, [[2, 0]]), ("f64", [1, 1, long(g, 4)], [2], 3, 1, 1),
            ("f16", [1, 1, h, w], [3, 2], 2, 1, [1, 0]), ("i32", [1, 2, row(g)], [3])]


def window_input(g, dtype, shape):
    return g.f(*shape) if dtype == "f32" else any_of(g, dtype, *shape)


@general("unfold", cases=lambda g: [(window_input(g, d, shape), *rest) for d, shape, *rest in window_cases(g)],
         refuse=lambda g: [(plain(g, 1, 1, 3), [2], 1, 3), (plain(g, 1, 1, 3), [2], 0), (plain(g, 1, 1, 3), [1, 1])])
def unfold(x, kernel, stride=1, dilation=1, padding=0):
    options, widths = as_2d(kernel, stride, dilation, padding)
    image = x if len(kernel) == 2 else x.unsqueeze(2)
    return F.unfold(F.pad(image if x.is_floating_point() else image.double(), widths), **options)


@general("fold", cases=lambda g: [(window_input(g, d, unfold(torch.zeros(shape), *rest).shape), shape[2:], *rest)
                                  for d, shape, *rest in window_cases(g)],
         refuse=lambda g: [(plain(g, 1, 2, 2), [4], [2]), (plain(g, 1, 3, 3), [4], [2])])
def fold(columns, size, kernel, stride=1, dilation=1, padding=0):
    options, (left, right, top, bottom) = as_2d(kernel, stride, dilation, padding)
    h, w = ([1] + size)[-2:]
    image = F.fold(columns if columns.is_floating_point() else columns.double(),
                   (top + h + bottom, left + w + right), **options)
    return image[:, :, top:top + h, left:left + w].reshape(*image.shape[:2], *size)


@general("minPool2d", diff=("out",), cases=lambda g: [
    (g.f(2, few(g), side(g, 2), side(g, 4)), 2, 2, 0), (g.f(1, few(g, 1), side(g), side(g, 4), lo=1, hi=2), 3, 2, 1),
    (tied(g, 1, 1, side(g), side(g), grad=True), 2, 1, 0), (any_of(g, "f16", 1, 1, side(g), side(g)), 3, 2, 2)],
    refuse=lambda g: [(plain(g, 1, 1, 2, 2), 3, 1, 0), (plain(g, 1, 1, 2, 2), 2, 1, 2)])
def min_pool_2d(x, kernel_size, stride, padding):
    out, at = F.max_pool2d(F.pad(-x, [padding] * 4, value=-INF), kernel_size, stride, return_indices=True)
    offsets = F.pad(torch.arange(x.numel()).reshape(x.shape), [padding] * 4, value=-1)
    return dict(out=-out, indices=M(offsets.flatten(2).gather(2, at.flatten(2)).reshape(at.shape), "i32"))


# Counter-based random bits

WORD = 0xFFFFFFFF
KNOWN_ANSWERS = [  # Random123's kat_vectors for threefry2x32 with 20 rounds: counter, key, result
    ([0x00000000, 0x00000000], [0x00000000, 0x00000000], [0x6B200159, 0x99BA4EFE]),
    ([0xFFFFFFFF, 0xFFFFFFFF], [0xFFFFFFFF, 0xFFFFFFFF], [0x1CB996FC, 0xBB002BE7]),
    ([0x243F6A88, 0x85A308D3], [0x13198A2E, 0x03707344], [0xC4923A9C, 0x483DF7A0])]
KNOWN_COUNTERS, KNOWN_KEYS, KNOWN_RESULTS = map(torch.tensor, zip(*KNOWN_ANSWERS))


def words(g, *shape):
    return g.i(*shape, 2, lo=I32_MIN, hi=I32_MAX)


@general("threefry", diff=False, cases=lambda g: [
    (g.of(KNOWN_KEYS, "i32"), g.of(KNOWN_COUNTERS, "i32")), (words(g), words(g, long(g))),
    (words(g, few(g), 1), words(g, row(g, 3)))],
    refuse=lambda g: [(ints(g, 2), ints(g, 3)), (ints(g, 1), ints(g, 2)), (plain(g, 2), plain(g, 2))])
def threefry(key, counter):
    k0, k1 = (key & WORD).unbind(-1)
    k = [k0, k1, k0 ^ k1 ^ 0x1BD11BDA]
    x0, x1 = (counter[..., 0] + k0) & WORD, (counter[..., 1] + k1) & WORD
    for r in range(20):
        bits = (13, 15, 26, 6, 17, 29, 16, 24)[r % 8]
        x0 = (x0 + x1) & WORD
        x1 = ((x1 << bits | x1 >> 32 - bits) & WORD) ^ x0
        if r % 4 == 3:
            s = (r + 1) // 4
            x0, x1 = (x0 + k[s % 3]) & WORD, (x1 + k[(s + 1) % 3] + s) & WORD
    return torch.stack([x0, x1], -1)


assert torch.equal(threefry(KNOWN_KEYS, KNOWN_COUNTERS), KNOWN_RESULTS)
