"""Subscripts that hold matrices, which follow NumPy; and finding and counting."""
import math

import numpy as np
import torch

from caselib import M, op

INF, NAN = math.inf, math.nan
ALL = []


def side(g, small=3): return g.n(small, (9, 40))
def row(g, small=4): return g.n(small, (257, 700))
def many(g, small=6): return g.n(small, (20000, 40000))
def plain(g, *shape): return g.f(*shape, grad=False)
def ids(g, size, *shape, dtype="i32"): return g.i(*shape, lo=-size, hi=size, dtype=dtype)
def ints(g, *values): return g.of(values, "i32")


def mask(g, *shape):
    """Its first element is true and its last false, so that it always picks a part."""
    drawn = g.i(*shape, hi=2, dtype="bool")
    drawn.t.view(-1)[0], drawn.t.view(-1)[-1] = 1, 0
    drawn.t = drawn.t.bool()
    return drawn


def pick(x, index):
    """The flat positions in x that NumPy's rules choose."""
    key = tuple(slice(*(e or [None])) if isinstance(e, list) else e.numpy() if torch.is_tensor(e) else e for e in index)
    return torch.tensor(np.arange(x.numel()).reshape(x.shape)[key])


def subscript(x, index):
    return x.flatten()[pick(x, index)]


def assign(dst, src, index):
    """Of several writes to one element, the last in row-major order stays."""
    places = pick(dst, index)
    values = torch.as_tensor(src, dtype=dst.dtype).expand(places.shape)
    for place, value in zip(places.flatten().tolist(), values.flatten().tolist()):
        dst.view(-1)[place] = value


def by_integers(g):
    m, n = side(g), row(g)
    return [(g.f(m, n), [ids(g, m, 2, 2)]), (g.f(m, n), [ALL, ids(g, n, many(g) if g.big and m < 12 else 5)]),
            (g.f(m, n), [ids(g, m, many(g)), ids(g, n, 1)]), (g.f(m, n), [ids(g, m, 2, 1), ids(g, n, 3, dtype="i64")]),
            (g.f(m, 2, n), [ids(g, m, 3), [None, None, -1], ids(g, n, 3)]), (g.f(2, m, n), [-1, ALL, ids(g, n, 2)]),
            (g.f(2, m, 2, n), [ALL, ids(g, m, 2), 1, [1, None, 2]]), (g.i(m, 2, hi=99), [ids(g, m, 4), 0]),
            (plain(g, 3, 2), [ids(g, 3, 0)])]


def by_masks(g):
    m, n = side(g), row(g)
    return [(g.f(m, n), [mask(g, m, n)]), (g.f(m, n), [mask(g, m)]), (g.f(m, n), [ALL, mask(g, n)]),
            (g.f(2, m, n), [mask(g, 2, m), [1, 3]]), (g.f(m, 2, n), [mask(g, m), ALL, ids(g, n, 2, 1)])]


def bad_indices(g):
    return [[ints(g, 0, 2)], [ints(g, -3)], [ALL, ints(g, 3)], [ints(g, 0, 1), ints(g, 0, 1, 2)], [plain(g, 1)],
            [g.of([1, 0], "u8")], [mask(g, 3)], [ALL, mask(g, 3, 2)], [mask(g, 2, 3), 0],
            [g.i(*[1] * 8, hi=1)]]


def with_sources(g, cases, shape_of):
    return [(x, g.f(*shape_of(list(pick(x.t, [e.t if isinstance(e, M) else e for e in index]).shape))), index)
            for x, index in cases if x.dtype == "f32"]


op("subscript, by integers", cases=by_integers,
   refuse=lambda g: [(plain(g, 2, 3), index) for index in bad_indices(g)])(subscript)
op("subscript, by masks", cases=by_masks, reads=True)(subscript)

op("assign, by integers", mutates=(0,), diff=False, cases=lambda g: [
    *with_sources(g, by_integers(g), lambda shape: shape), *with_sources(g, by_integers(g)[:3], lambda s: s[-1:]),
    (g.i(side(g), 2, hi=99), -7, [ints(g, -1, 0), 1])],
   refuse=lambda g: [(plain(g, 2, 3), 0, index) for index in bad_indices(g)] + [
       (plain(g, 2, 3), plain(g, 2, 3), [ints(g, 0)]), (g.i(3, hi=9), 0.5, [ints(g, 0)])])(assign)

op("assign, the same for all that a mask picks", mutates=(0,), diff=False, cases=lambda g: [
    *[(x, 2.5, index) for x, index in by_masks(g)[:4]], (g.f(3, 4), g.f(4), [mask(g, 3)]),
    (g.f(3, 4), g.f(3, 1), [ALL, mask(g, 4)]), (g.f(3, 4), g.f(1), [mask(g, 3, 4)])])(assign)

op("assign, by masks", mutates=(0,), diff=False, reads=True,
   cases=lambda g: with_sources(g, [(g.f(4), [M(torch.tensor([True, False, True, True]), "bool")]), by_masks(g)[4]],
                                lambda shape: shape),
   refuse=lambda g: [(plain(g, 3), plain(g, 3), [mask(g, 3)])])(assign)


@op("indexAdd", cases=lambda g: [
    (g.f(3, n := row(g)), 0, ints(g, 2, 0, 2, 2), g.f(4, n)),
    (g.f(2, 3, 2), -2, g.i(k := many(g, 4), hi=3), g.f(2, k, 2), -0.5),
    (g.i(4, hi=9), 0, g.i(k := many(g), hi=4), g.i(k, hi=9), 3), (plain(g, 2), 0, g.i(0, hi=1), plain(g, 0))],
    refuse=lambda g: [(plain(g, 2), 0, ints(g, 2), plain(g, 1)), (plain(g, 2), 0, ints(g, 0), plain(g, 2)),
                      (plain(g, 2), 1, ints(g, 0), plain(g, 1)), (ints(g, 1), 0, ints(g, 0), ints(g, 1), 0.5)])
def index_add(x, axis, indices, src, alpha=1):
    return x.index_add(axis, indices, src, alpha=alpha)


@op("maskedFill", cases=lambda g: [
    (g.f(m := side(g), n := row(g)), mask(g, m, n), 2.5), (g.f(m, n), mask(g, n), g.f(1)),
    (plain(g, 2, 1), mask(g, 3), -INF), (g.i(n, hi=9), mask(g, n), -1), (g.of([NAN, 1], grad=True), mask(g, 2), 0)],
    refuse=lambda g: [(plain(g, 2), mask(g, 3), 0), (plain(g, 2), mask(g, 2), plain(g, 2)),
                      (ints(g, 1, 2), mask(g, 2), 0.5)])
def masked_fill(x, where, value):
    return x.masked_fill(where, value.reshape(()) if torch.is_tensor(value) else value)


@op("nonzero", diff=False, reads=True, refuse=lambda g: [(None,)], cases=lambda g: [
    (g.of([[0, NAN, -0.0], [0.5, 0, INF]]),), (mask(g, 2, side(g), row(g, 2)),), (g.i(many(g) * 3, lo=-1, hi=2),),
    (g.of([0, 0]),), (plain(g, 0, 3),)])
def nonzero(x):
    return x.nonzero()


@op("unique", diff=False, reads=True, refuse=lambda g: [(None,), (plain(g, 2), 1)], cases=lambda g: [
    (g.of([[2, -1, 2], [0.5, INF, -1]]),), (g.i(2, many(g), lo=-3, hi=side(g)), True, True),
    (g.of([3, 3, 1]), False, True), (g.of([7]), True), (plain(g, 0), True, True),
    (g.i(many(g), lo=-2**31, hi=2**31), True, True), (ints(g, -2**31, -2**31 + 1, -2**31), True)])
def unique(x, inverse=False, counts=False):
    results = dict(zip(("values", "inverse", "counts"), torch.unique(x, return_inverse=True, return_counts=True)))
    wanted = {name: results[name] for name, given in (("inverse", inverse), ("counts", counts)) if given}
    return {"values": results["values"], **wanted} if wanted else results["values"]


for name, values in ("i64", [2**40 + 1, 2**40, 2**40 + 1]), ("u8", [255, 254, 255]), ("bool", [1, 0, 1]):
    op(f"unique, of {name}", diff=False, reads=True, cases=lambda g, name=name, values=values: [(g.of(values, name),)])(
        lambda x, name=name: M(x.unique(), name))


@op("bincount", reads=True, cases=lambda g: [
    (g.i(many(g), hi=row(g)),), (g.i(n := many(g), hi=row(g)), g.f(n), 2), (g.of([1, 1, 0], "u8"), None, 4),
    (g.i(0, hi=1), None, 2), (g.i(0, hi=1),), (ints(g, 1, 0, 1), ints(g, 2**24, -2, 1)),
    (ints(g, 1, 0, 1), g.of([1, 0, 1], "bool")), (ints(g, 0, 0), g.of([200, 200], "u8"))],
    refuse=lambda g: [(ints(g, 1, -1),), (g.i(2, 2, hi=3),), (plain(g, 2),), (ints(g, 1), plain(g, 2)),
                      (ints(g, 1), None, -1), (g.of([2**32], "i64"),), (ints(g, 1), None, 2**62),
                      (ints(g, 0, 0), ints(g, 2**30, 2**30))])
def bincount(x, weights=None, min_length=0):
    counts = torch.bincount(x, minlength=min_length)
    if weights is None:
        return counts
    weights = weights if weights.is_floating_point() else weights.long()
    sums = torch.zeros(len(counts), dtype=weights.dtype).index_add(0, x, weights)  # which has a gradient
    assert torch.allclose(sums.double(), torch.bincount(x, weights.detach(), min_length))
    return sums


def ascending(g, *shape):
    return g.of(g.i(*shape, lo=-20, hi=20).t.sort().values / 4)


@op("searchSorted", diff=False, cases=lambda g: [
    (ascending(g, row(g, 7)), ascending(g, 2, many(g, 4))), (ascending(g, 2, row(g, 5)), ascending(g, 2, 3), True),
    *[(g.of([-INF, 1, 1, 2, INF]), g.of([1, -INF, INF, NAN, 1.5]), right) for right in (False, True)],
    (ints(g, 1, 3, 5), 3, True), (ints(g, 1, 3, 5), 3.5), (ints(g, 1, 3, 5), g.of([0.5, 3.5])),
    (plain(g, 0), plain(g, 2))],
    refuse=lambda g: [(plain(g, 2, 3), plain(g, 3, 3)), (plain(g, 2, 3), plain(g, 3)), (plain(g, 2), None)])
def search_sorted(sequence, values, right=False):
    return torch.searchsorted(sequence.double(), torch.atleast_1d(torch.as_tensor(values)).double(), right=right)


@op("allClose", diff=False, reads=True, cases=lambda g: [
    (x := plain(g, side(g), row(g)), x), (g.of([1, 100]), g.of([1, 104]), 0.05), (g.of([1, 100]), g.of([1, 104])),
    (g.of([2]), g.of([4]), 0.5, 0), (g.of([4]), g.of([2]), 0.5, 0), (g.of([[0], [0.25]]), g.of([0, 0.125]), 0, 0.25),
    (g.of([INF, -INF]), g.of([INF, -INF])), (g.of([1]), g.of([INF]), 1), (g.of([NAN]), g.of([NAN])),
    (g.of([NAN, 1]), g.of([NAN, 1]), 0, 0, True), (ints(g, 1, 2), g.of([1, 2])), (ints(g, 1, 2), ints(g, 1, 3)),
    (ints(g, 2**24 + 1), ints(g, 2**24), 0, 0), (ints(g, 2**30 + 1), ints(g, 2**30 - 1), 0, 2),
    (ints(g, 2**31 - 1), ints(g, -2**31), 0, 5), (plain(g, 0), plain(g, 1))],
    refuse=lambda g: [(plain(g, 2), plain(g, 3)), (plain(g, 2), plain(g, 2), -1), (plain(g, 2), plain(g, 2), 0, NAN)])
def all_close(a, b, rtol=1e-5, atol=1e-8, equal_nan=False):
    return torch.allclose(a.double(), b.double(), rtol, atol, equal_nan)
