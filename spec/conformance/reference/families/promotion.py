"""Operands of different dtypes, and Lua numbers beside integers. PyTorch chooses the dtype of each result."""
import itertools

import torch
import torch.nn.functional as F

from caselib import DTYPES, M, op

NAMES = {dtype: name for name, dtype in DTYPES.items()}
TAGGED = {name: type(name, (torch.Tensor,), {"stored": name}) for name in DTYPES}


def matrix(g, dtype, count=3):
    """Small positive values, which every dtype holds exactly, tagged so that the reference sees the dtype."""
    values = torch.ones(count) if dtype == "bool" else g.i(count, lo=1, hi=5).t
    return M(g.of(values, dtype).t.as_subclass(TAGGED[dtype]), dtype)


def mask(g, count=3):
    return M(g.of(torch.arange(count) % 2, "bool").t.as_subclass(TAGGED["bool"]), "bool")


def promoted(name, function, cases, refuse=None):
    def reference(*args):
        dtypes = []

        def native(v):
            if isinstance(v, list):
                return [native(x) for x in v]
            if not isinstance(v, torch.Tensor):
                return v
            dtypes.append(v.stored)
            return v.as_subclass(torch.Tensor).to(DTYPES[v.stored])

        out = torch.atleast_1d(function(*native(list(args))))
        dtype = "i32" if out.dtype == torch.int64 and "i64" not in dtypes else NAMES[out.dtype]  # our default integer
        return M(out.double() if out.is_floating_point() else out.long(), dtype)

    op(name + ", promoted", cases=cases, refuse=refuse, diff=False, tol=1e-6)(reference)


def pairs(g, *names):
    return [(matrix(g, a), matrix(g, b)) for a, b in names]


def some_pairs(g):
    return pairs(g, ("u8", "i32"), ("i32", "f32"), ("f16", "bf16"))


def with_numbers(g):
    return [(matrix(g, "i32"), 0.5), (2.5, matrix(g, "u8")), (matrix(g, "bool"), 3), (matrix(g, "bool"), 0.25)]


def tensors(function):
    """Lets a number come first. A tensor without axes has a number's say in promotion."""
    return lambda *args: function(*[a if isinstance(a, torch.Tensor) else torch.tensor(a) for a in args])


promoted("add", torch.add, lambda g: pairs(g, *itertools.combinations(DTYPES, 2)) + with_numbers(g),
         lambda g: [(mask(g), mask(g))])
promoted("mul", torch.mul, lambda g: some_pairs(g) + with_numbers(g) + [(mask(g), matrix(g, "bool"))])
promoted("sub", lambda a, b: a + -1 * b, lambda g: some_pairs(g) + [(mask(g), 1), (1, mask(g)), (mask(g), 0.5)])
promoted("div", torch.div, lambda g: some_pairs(g) + with_numbers(g) + pairs(g, ("i32", "i32")))
for name, function in [("maximum", torch.maximum), ("minimum", torch.minimum), ("idiv", torch.floor_divide),
                       ("mod", torch.remainder), ("power", torch.pow)]:
    promoted(name, tensors(function), lambda g: some_pairs(g) + with_numbers(g))
for name in ("lt", "le", "gt", "ge", "eq", "ne"):
    promoted(name, tensors(getattr(torch, name)), lambda g: some_pairs(g) + with_numbers(g) + [
        (matrix(g, "i32", 6), 2.5), (2.5, matrix(g, "i32", 6)), (mask(g), True), (matrix(g, "u8"), 300.0),
        (matrix(g, "u8"), -0.5), (matrix(g, "i32"), float("nan"))])
promoted("bitwiseAnd", torch.bitwise_and, lambda g: [(mask(g), matrix(g, "i32")), (mask(g), True)])
promoted("where", torch.where, lambda g: [(mask(g), *pair) for pair in some_pairs(g) + with_numbers(g)]
         + [(mask(g), False, True)])
promoted("outer", torch.outer, some_pairs)
promoted("concat", torch.cat, lambda g: [([mask(g), a, b],) for a, b in some_pairs(g)])
promoted("stack", torch.stack, lambda g: [([a, b],) for a, b in some_pairs(g)])
for name, function in [("scale", torch.mul), ("addScalar", torch.add), ("pow", torch.pow),
                       ("clampMin", torch.clamp_min), ("clampMax", torch.clamp_max)]:
    promoted(name, function, lambda g: [(matrix(g, "i32", 6), 2), (matrix(g, "i32", 6), 2.5)])
for name in "exp exp2 log log2 sqrt reciprocal sin cos tan sinh cosh erf sigmoid tanh".split():
    promoted(name, getattr(torch, name), lambda g: [(matrix(g, "i32"),), (matrix(g, "bool"),)])
promoted("sum", torch.sum, lambda g: [(mask(g, 601),)])
promoted("max", torch.max, lambda g: [(mask(g),), (matrix(g, "i32"),)])
for name in ("mean", "reduceMean"):
    promoted(name, lambda x: x.float().mean(), lambda g: [(mask(g, 5),), (matrix(g, "i32"),)])
for name, function in [("mseLoss", F.mse_loss), ("l1Loss", F.l1_loss),
                       ("bceWithLogits", F.binary_cross_entropy_with_logits)]:
    promoted(name, lambda x, t, loss=function: loss(x, t.float()), lambda g: [(matrix(g, "f32"), mask(g))])
