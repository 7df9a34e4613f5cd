"""Creation, element-wise, reduction, shape and random operators. Contract: docs/reference/ops/."""
import math

import torch
import torch.nn.functional as F

from caselib import DTYPES, M, op

INF, NAN = math.inf, math.nan

# check.lua calls oa.setRngSeed with this before every case.
RUNNER_SEED = 1


# ---------------------------------------------------------------- helpers

TAGGED = {name: type(name, (torch.Tensor,), {"stored": name}) for name in DTYPES}


def typed(m):
    """Lets the reference see the product dtype of an argument that is neither f32 nor i32."""
    return M(m.t.as_subclass(TAGGED[m.dtype]), m.dtype, m.grad)


def dtype_of(t):
    return getattr(t, "stored", "f32" if t.is_floating_point() else "i32")


def converted(t, dtype):
    """The conversion rule of `cast`, with the gradient of the identity."""
    t, target = t.as_subclass(torch.Tensor), DTYPES[dtype]
    if dtype == "bool":
        return M((t != 0).long(), dtype)
    if not target.is_floating_point:
        lo, hi = torch.iinfo(target).min, torch.iinfo(target).max
        values = [0 if v != v else int(min(max(v, lo), hi)) for v in t.flatten().tolist()]
        return M(torch.tensor(values, dtype=torch.int64).reshape(t.shape), dtype)
    rounded = t.detach().to(torch.float64 if dtype == "f64" else torch.float32).to(target).double()
    return M(rounded + (t - t.detach()) if t.requires_grad else rounded, dtype)


def like(result, source):
    return M(result.as_subclass(torch.Tensor), dtype_of(source))


def wrapped(result, source):
    """An arithmetic result in the dtype of `source`: integers wrap, bf16 rounds."""
    dtype = dtype_of(source)
    return result if dtype == "f32" else M(result.as_subclass(torch.Tensor).to(DTYPES[dtype]).to(source.dtype), dtype)


def vjp(forward, x, d_out):
    x = x.detach().requires_grad_()
    return torch.autograd.grad(forward(x), x, d_out)[0]


def wide(g):
    return g.n(2, (3, 9)), g.n(5, (9, 300))


def long(g):
    return (g.n(7, (1025, 1500)),)


def huge(g):
    return g.n(3, (13, 19)), g.n(7, (1025, 1300))


def cube(g):
    return g.n(2, (3, 5)), g.n(3, (9, 21)), g.n(4, (9, 37))


def rank5(g):
    return g.n(2, (2, 3)), g.n(2, (2, 4)), g.n(3, (3, 5)), g.n(2, (2, 5)), g.n(2, (9, 13))


def nonzero(g, *shape, grad=True):
    """Both signs, with magnitudes in [0.5, 3)."""
    t = g.f(*shape, lo=0.5, hi=3).t * (2 * g.i(*shape, hi=2).t - 1)
    return g.of(t, grad=grad)


def distinct(g, *shape):
    """Values in [-4, 4) in random order, no two alike."""
    count = math.prod(shape)
    return g.of(torch.randperm(count, generator=g.torch).reshape(shape).double() * 8 / count - 4, grad=True)


def tied(g, *shape):
    return g.of(g.i(*shape, lo=-1, hi=2).t, grad=True)


def values(g, *numbers):
    return g.of(numbers, grad=True)


def ints(g, *shape):
    return g.i(*shape, lo=-99, hi=100)


def stored(g, dtype, *shape):
    """A constant of any dtype, tagged."""
    if DTYPES[dtype].is_floating_point:
        return typed(g.f(*shape, grad=False, dtype=dtype))
    return typed(g.i(*shape, hi={"bool": 2, "u8": 256, "i32": 2**31, "i64": 2**62}[dtype], dtype=dtype))


# ---------------------------------------------------------------- creation, transfer, conversion

def constant(shape, value, dtype="f32"):
    return converted(torch.full(shape, value, dtype=torch.int64 if isinstance(value, int) else torch.float64), dtype)


def bad_creation(g):
    return [([2, -1],), ([2], "f8")]


def creation(g):
    return [(wide(g),), (cube(g), "i32"), (long(g), "bf16"), ([2, 0, 3], "u8")]


op("weightDtype", cases=lambda g: [()], diff=False)(lambda: "f32")
op("zeros", cases=creation, refuse=bad_creation, diff=False)(lambda shape, dtype="f32": constant(shape, 0, dtype))
op("ones", cases=creation, refuse=bad_creation, diff=False)(lambda shape, dtype="f32": constant(shape, 1, dtype))
op("empty", cases=lambda g: [([0, 3],), ([2, 0], "i64", "deviceLocal")], diff=False,
   refuse=lambda g: [([2, -1],), ([2], "f32", "nowhere")])(
    lambda shape, dtype="f32", placement="auto": constant(shape, 0, dtype))
op("full", diff=False, tol=1e-7, refuse=lambda g: [([-2], 1.0), ([2], 1.0, "f8")],
   cases=lambda g: [(wide(g), -2.5), (long(g), 0.1, "f16"), ([3], 2**53 + 1, "i64"), ([2, 2], -7.9, "i32")])(constant)
op("fill", cases=lambda g: [(wide(g), 0.1), (long(g), 3), ([2], -INF)], refuse=lambda g: [([-2], 1.0)],
   diff=False)(lambda shape, value: constant(shape, value))


@op("fillInPlace", mutates=(0,), diff=False, refuse=lambda g: [(g.f(2), None)],
    cases=lambda g: [(g.f(*wide(g)), 1.5), (g.of([NAN, INF, 1]), 0), (ints(g, *long(g)), -3),
                     (stored(g, "u8", *long(g)), 200)])
def fill_in_place(x, value):
    x.copy_(constant(x.shape, value, dtype_of(x)).t)


def packed(t):
    return t.as_subclass(torch.Tensor).to(DTYPES[dtype_of(t)]).flatten().view(torch.uint8).numpy().tobytes()


def each_dtype(g):
    return [stored(g, dtype, g.n(1, (2, 3)), g.n(3, (9, 99))) for dtype in DTYPES]


op("copyToHost", cases=lambda g: [(m,) for m in each_dtype(g)], refuse=lambda g: [(None,)], diff=False,
   reads=True)(packed)


@op("fromBytes", diff=False, tol=1e-7, refuse=lambda g: [(bytes(7), [2]), (bytes(12), [2], "i32")],
    cases=lambda g: [(packed(g.f(2, 3).t), [2, 3]), (b"", [0, 2])]
    + [(packed(m.t), list(m.t.shape), m.dtype) for m in each_dtype(g)[1:]])
def from_bytes(data, shape, dtype="f32"):
    t = torch.frombuffer(bytearray(data), dtype=DTYPES[dtype]) if data else torch.zeros(0)
    return converted(t.reshape(shape), dtype)


def from_int32_cases(g):
    shape = wide(g)
    return [(ints(g, math.prod(shape)).t.tolist(), shape), ([-2**31, 0, 2**31 - 1], [3]), ([3, -4], [2, 1], "f32"),
            ([0, 255, 300], [3], "u8")]


op("fromInt32", cases=from_int32_cases, refuse=lambda g: [([1, 2, 3], [2, 2]), ([1, 2.5], [2])], diff=False)(
    lambda data, shape, dtype="i32": converted(torch.tensor(data).reshape(shape), dtype))
op("scalar", cases=lambda g: [(g.f(1),), (g.f(1, 1, 1, dtype="f16"),), (g.of([16777217], "i32"),)],
   refuse=lambda g: [(g.f(2),), (g.f(0),)], diff=False, reads=True)(lambda x: x.item())


def cast_cases(g):
    halfway = [1 + 2**-11, 1 + 3 * 2**-11, 1 + 2**-8, 1 + 3 * 2**-8, -1 - 3 * 2**-8, 2**-20]
    return [(g.f(*wide(g)), "f16"), (g.f(*long(g)), "bf16"), (g.f(3), "f64"), (g.f(3, dtype="f64", grad=False), "f32"),
            (g.of(halfway), "f16"), (g.of(halfway), "bf16"), (g.of([65519, 65520, -1e30, NAN]), "f16"),
            (g.of([-2.7, -0.5, 0.9, 3.99, 3e9, -INF, NAN]), "i32"), (g.of([-5, 0, 255, 256], "i64"), "u8"),
            (g.i(*long(g), hi=256, dtype="u8"), "f32"), (ints(g, *wide(g)), "i64"),
            (g.of([0, -0.0, 0.25, -3, NAN, INF]), "bool"), (g.of([0, 256, -1], "i32"), "bool"),
            (stored(g, "bool", *long(g)), "f16")]


op("cast", cases=cast_cases, refuse=lambda g: [(g.f(2), "f8")], tol=1e-7)(converted)


def cast_into_cases(g):
    a, b = wide(g), long(g)
    return [(g.f(*a), stored(g, "bf16", *a)), (g.f(*b, scale=50), ints(g, *b)), (ints(g, *a), g.f(*a)),
            (g.f(*a), g.f(*a))]


@op("castInto", cases=cast_into_cases, refuse=lambda g: [(g.f(2, 3), g.f(2, 2))], mutates=(1,), diff=False, tol=1e-7)
def cast_into(src, dst):
    dst.copy_(converted(src, dtype_of(dst)).t)


op("copy", cases=lambda g: [(g.f(*wide(g)),), (stored(g, "u8", *long(g)),), (stored(g, "i64", 3),), (g.f(0, 2),)],
   refuse=lambda g: [(None,)])(lambda x: like(x.clone(), x))
op("detach", cases=lambda g: [(g.f(*wide(g)),), (ints(g, 3),)], refuse=lambda g: [(None,)], diff=False)(
    lambda x: x.detach())


# ---------------------------------------------------------------- binary and scalar arithmetic

def binary(name, function, second):
    def cases(g):
        shape, (a, b, c), (p, q, r, s, t) = wide(g), cube(g), rank5(g)
        pairs = [(shape, shape), ((a, b, c), (c,)), ((a, 1, c), (b, 1)), ((p, 1, r, 1, t), (q, 1, s, 1)),
                 ((1,), (g.n(3, (9, 99)), 1)), ((2, 0, 3), (1, 3))]
        half = [typed(g.of(nonzero(g, *shape).t, "bf16")) for _ in range(2)]
        whole = [] if name == "div" else [(stored(g, d, *shape), stored(g, d, shape[1])) for d in ("i32", "u8")]
        return [(g.f(*x), second(g, *y)) for x, y in pairs] + [tuple(half)] + whole

    def reference(a, b):
        return wrapped(function(a, b), a)

    def in_place_cases(g):
        shape, (p, q, r, s, t) = long(g), rank5(g)
        pairs = [(shape, shape), ((p, q, r, s, t), (q, 1, s, 1)), (wide(g), (1,))]
        return [(g.f(*x), second(g, *y)) for x, y in pairs]

    def in_place(a, b):
        a.copy_(function(a, b))

    op(name, cases=cases, refuse=lambda g: [(g.f(2, 3), g.f(2))])(reference)
    op(name + "InPlace", cases=in_place_cases, mutates=(0,), diff=False,
       refuse=lambda g: [(g.f(3), g.f(2, 3)), (g.f(2, 3), g.f(2))])(in_place)


def with_scalar(name, function):
    def cases(g):
        whole = [] if name == "divScalar" else [(g.i(*wide(g), lo=2**25, hi=2**26), -3)]
        return [(g.f(*wide(g)), 1.75), (g.f(*long(g)), -3), (g.f(1), 0.1)] + whole

    def in_place(a, s):
        a.copy_(function(a, s))

    op(name, cases=cases, refuse=lambda g: [(g.f(3), None)])(lambda a, s: function(a, s))
    op(name + "InPlace", cases=cases, refuse=lambda g: [(g.f(3), None), (ints(g, 3), 0.5)], mutates=(0,),
       diff=False)(in_place)


for name, scalar_name, function in [("add", "addScalar", torch.add), ("sub", "subScalar", torch.sub),
                                    ("mul", "scale", torch.mul), ("div", "divScalar", torch.div)]:
    binary(name, function, nonzero if name == "div" else lambda g, *shape: g.f(*shape))
    with_scalar(scalar_name, function)

op("biasAdd", refuse=lambda g: [(g.f(2, 3), g.f(2)), (g.f(2, 3), g.f(2, 3))],
   cases=lambda g: [(g.f(*s), g.f(s[-1])) for s in (wide(g), cube(g), long(g))] + [(g.f(2, 3), g.f(1, 3))])(
    lambda x, bias: x + bias.flatten())


def comparison_cases(g):
    return [(tied(g, *wide(g)), 0), (g.i(*long(g), lo=-2, hi=3), -1), (g.of([0.1, 0.2, -INF, INF, NAN]), 0.1),
            (g.i(5, hi=4, dtype="u8"), 1.5)]


def comparison(test):
    def reference(x, value):
        return test(x.double(), constant([1], float(value)).t if x.is_floating_point() else value).double()
    return reference


op("equal", cases=comparison_cases, refuse=lambda g: [(g.f(2), None)], diff=False)(comparison(torch.eq))
op("greaterEqual", cases=comparison_cases, refuse=lambda g: [(g.f(2), None)], diff=False)(comparison(torch.ge))


# ---------------------------------------------------------------- unary functions and activations

def spread(g, *shape):
    return g.f(*shape, scale=2)


def positive(g, *shape):
    return g.f(*shape, lo=0.1, hi=5)


def extremes(g):
    return values(g, -100, -20, -5, 0, 5, 20, 100)


def unary(name, function, edge, draw=spread, whole=False):
    def cases(g):
        return [(draw(g, *wide(g)),), (draw(g, *long(g)),), (edge(g),)] + ([(ints(g, *wide(g)),)] if whole else [])

    op(name, cases=cases, refuse=lambda g: [(None,)])(lambda x: function(x))


unary("abs", torch.abs, lambda g: values(g, -2, 0, 2), whole=True)
unary("neg", torch.neg, lambda g: g.f(0, 3), whole=True)
unary("exp", torch.exp, lambda g: values(g, -INF, -200, -1, 0, 1, 30, 80))
unary("log", torch.log, lambda g: g.of([-1, 0, 1e-30, 1, 1e30]), positive)
unary("sqrt", torch.sqrt, lambda g: g.of([-1, 0, 4, 1e30]), positive)
unary("reciprocal", torch.reciprocal, lambda g: g.of([0, INF, -4]), nonzero)
unary("sin", torch.sin, lambda g: g.f(*long(g), lo=-50, hi=50))
unary("cos", torch.cos, lambda g: g.f(*long(g), lo=-50, hi=50))

op("pow", refuse=lambda g: [(ints(g, 3), -2)],
   cases=lambda g: [(positive(g, *wide(g)), 1.7), (spread(g, *long(g)), 3), (nonzero(g, 5), -2),
                    (values(g, -3, 0, 2), 2), (values(g, -3, 0, 2), 0), (g.of([-4, 0, 9]), 0.5)])(
    lambda x, exponent: x ** exponent)

for name, function in [("clampMin", torch.clamp_min), ("clampMax", torch.clamp_max)]:
    op(name, cases=lambda g: [(g.f(*wide(g)), 0.25), (g.f(*long(g)), -0.5), (values(g, 0, 1, 2), 1)],
       refuse=lambda g: [(g.f(2), None)])(lambda x, bound, function=function: function(x, bound))


def logistic(x):
    """torch.sigmoid, whose own derivatives cancel on the tails and keep too few digits for a check in f64."""
    small = torch.where(x < 0, x, -x).exp()
    return torch.where(x < 0, small, 1) / (1 + small)


def gelu(x):
    y = x * logistic(2 * math.sqrt(2 / math.pi) * (x + 0.044715 * x ** 3))
    torch.testing.assert_close(y, F.gelu(x, approximate="tanh"), equal_nan=True)
    return y


def softplus(x):
    return torch.logaddexp(x, torch.zeros_like(x))


def mismatched(g):
    return [(g.f(2, 3, lo=0.1, hi=0.9), g.f(2, 4))]


def activation(name, function, inverse=None):
    """With `inverse`, the Bwd op takes the forward output; the inverse only recovers a point to differentiate at."""
    def cases(g):
        inputs = [spread(g, *wide(g)), spread(g, *long(g)), extremes(g)]
        return [(g.of(function(x.t)) if inverse else x, g.f(*x.t.shape)) for x in inputs]

    unary(name, function, extremes)
    op(name + "Bwd", cases=cases, refuse=mismatched, diff=False)(
        lambda saved, d_out: vjp(function, inverse(saved) if inverse else saved, d_out))


activation("relu", F.relu, lambda y: y)
activation("sigmoid", torch.sigmoid, torch.logit)
activation("tanh", torch.tanh, torch.atanh)
activation("softplus", softplus, lambda y: y + torch.log(-torch.expm1(-y)))
activation("gelu", gelu)
activation("silu", lambda x: x * logistic(x))
activation("mish", F.mish)


def leaky_relu(x, alpha):
    return torch.where(alpha * x >= x, alpha * x, x)


def sloped_activation(name, function, inverse, default, alphas):
    def cases(g):
        return [(x, alpha) for x, alpha in zip([spread(g, *wide(g)), spread(g, *long(g)), extremes(g)], alphas)]

    def bwd_cases(g):
        (x, _), *rest = cases(g)
        return [(g.of(function(x.t, default)), g.f(*x.t.shape))] + \
            [(g.of(function(x.t, alpha)), g.f(*x.t.shape), alpha) for x, alpha in rest]

    op(name, cases=cases, refuse=lambda g: [(ints(g, 3), 0.5), (g.f(3),)])(lambda x, alpha: function(x, alpha))
    op(name + "Bwd", cases=bwd_cases, refuse=lambda g: mismatched(g) + [(g.f(2), g.f(2), -0.5)], diff=False)(
        lambda y, d_out, alpha=default: vjp(lambda x: function(x, alpha), inverse(y, alpha), d_out))


sloped_activation("elu", F.elu, lambda y, alpha: torch.where(y > 0, y, torch.log1p(y / alpha)), 1.0, [1.0, 1.5, 0.5])
sloped_activation("leakyRelu", leaky_relu, lambda y, alpha: y, 0.01, [0.01, 1.5, 0.25])


def gated(name, function):
    def forward(x, size=None):
        return function(*x.chunk(2, -1))

    def inputs(g):
        shapes = [wide(g), cube(g), long(g)]
        return [spread(g, *s[:-1], 2 * s[-1]) for s in shapes] + [g.of([[-90, 90], [90, -90], [0, 0]], grad=True)]

    op(name, cases=lambda g: [(x, x.t.shape[-1] // 2) for x in inputs(g)],
       refuse=lambda g: [(g.f(2, 6), 2), (g.f(2, 5), 2)])(forward)
    op(name + "Bwd", cases=lambda g: [(x, g.f(*forward(x.t).shape)) for x in inputs(g)], diff=False,
       refuse=lambda g: [(g.f(2, 6), g.f(2, 6))])(lambda x, d_out: vjp(forward, x, d_out))


gated("geglu", lambda first, second: first * gelu(second))
gated("siluMul", lambda first, second: F.silu(first) * second)


def swiglu_cases(g):
    return [(spread(g, *s), g.f(*s)) for s in (wide(g), long(g))] + [(extremes(g), g.f(7))]


@op("swiglu", cases=swiglu_cases, refuse=mismatched)
def swiglu(gate, up):
    return F.silu(gate) * up


@op("swigluBwd", diff=False, refuse=lambda g: [(g.f(2, 3), g.f(2, 3), g.f(2, 3), g.f(2, 4))],
    cases=lambda g: [(a, b, g.of(swiglu(a.t, b.t)), g.f(*a.t.shape)) for a, b in swiglu_cases(g)])
def swiglu_bwd(gate, up, out, d_out):
    return dict(dGate=vjp(lambda x: swiglu(x, up), gate, d_out), dUp=vjp(lambda x: swiglu(gate, x), up, d_out))


# ---------------------------------------------------------------- reductions

def reduction_cases(g):
    def draw(*shape):
        return g.f(*shape, lo=-0.5, hi=1.5)
    return [(draw(*huge(g)),), (draw(*cube(g)), -1), (draw(*wide(g)), 0), (draw(*cube(g)), 1),
            (draw(3, *long(g)), 1), (draw(*rank5(g)), 2)]


def bad_reduction(g):
    return [(g.f(2, 3), 2), (g.f(2, 3), -2)]


op("sum", cases=lambda g: reduction_cases(g) + [(g.f(0, 3), 0), (g.f(0, 3),)], refuse=bad_reduction)(
    lambda x, dim=-1: x.sum().reshape(1) if dim == -1 else x.sum(dim, keepdim=True))
op("mean", cases=reduction_cases, refuse=lambda g: bad_reduction(g) + [(g.f(0, 3), 0)])(
    lambda x, dim=-1: x.mean().reshape(1) if dim == -1 else x.mean(dim, keepdim=True))


def max_cases(g):
    return [(distinct(g, *huge(g)),), (distinct(g, *cube(g)), -1), (distinct(g, 1, *long(g)), 1),
            (tied(g, *wide(g)),), (values(g, -INF, -7, -3, -3),)]


def bad_max(g):
    return [(g.f(0, 3),), (g.f(2, 3), 1), (g.f(2, 3), 0), (g.f(3), 99)]


@op("max", cases=max_cases, refuse=bad_max)
def maximum(x, dim=-1):
    return x.max().reshape(1)


op("min", cases=lambda g: [case[:1] if case[1:] == (-1,) else case for case in max_cases(g)[:-1]] + [
    (values(g, INF, 7, 3, 3),)], refuse=bad_max)(
    lambda x, dim=-1: x.min().reshape(1))
op("maxBwd", cases=lambda g: [(x, g.of(maximum(x.t)), g.f(1)) for x, *_ in max_cases(g)[1:]], diff=False,
   refuse=lambda g: [(g.f(2, 3), g.f(1), g.f(2))])(lambda x, top, d_out: (x == top) * d_out)
op("argmax", cases=lambda g: max_cases(g) + [(values(g, -INF, -INF),)], refuse=bad_max, diff=False, reads=True)(
    lambda x, dim=-1: int(x.argmax()))


@op("topK", diff=("values",), refuse=lambda g: [(g.f(2, 3), -1), (g.f(2, 3), 1, 2)],
    cases=lambda g: [(distinct(g, *wide(g)), g.n(2, (2, 9))), (distinct(g, *cube(g)), 2, 1),
                     (tied(g, 2, *long(g)), g.n(5, (513, 1025))), (values(g, -INF, 1, -INF, 3), 9), (g.f(2, 3), 0),
                     (g.of([2**24, -3, 2**24 + 1], "i32"), 2)])
def top_k(x, k, dim=-1):
    indices = x.sort(dim=dim, descending=True, stable=True).indices.narrow(dim, 0, min(k, x.shape[dim]))
    return dict(values=x.gather(dim, indices), indices=indices)


def softmax_cases(g):
    masked = g.f(*wide(g))
    masked.t[:, 0::2] = -INF
    offset = g.of(g.f(2, *long(g), scale=3).t + torch.tensor([[1000], [-1000]]), grad=True)
    return [(spread(g, *wide(g)),), (spread(g, *cube(g)), 1), (spread(g, *wide(g)), -2), (offset, 1), (masked,),
            (g.f(3, 1),)]


def normaliser(name, function, inverse, tol):
    def bwd_cases(g):
        return [(g.of(function(x.t, (dim or [-1])[0])), g.f(*x.t.shape), *dim) for x, *dim in softmax_cases(g)]

    op(name, cases=softmax_cases, refuse=lambda g: [(g.f(2, 3), 2), (ints(g, 3),)], tol=tol)(
        lambda x, dim=-1: function(x, dim))
    op(name + "Bwd", cases=bwd_cases, refuse=mismatched, diff=False, tol=tol)(
        lambda y, d_out, dim=-1: vjp(lambda x: function(x, dim), inverse(y), d_out))


normaliser("softmax", F.softmax, torch.log, 2e-5)
normaliser("logSoftmax", F.log_softmax, lambda y: y, 1e-4)


def accuracy_cases(g):
    def labelled(logits, dtype):
        *rows, classes = logits.t.shape
        right = g.i(*rows, hi=3).t > 0
        return logits, M(torch.where(right, logits.t.argmax(-1), g.i(*rows, hi=classes).t), dtype)
    return [labelled(distinct(g, g.n(6, (1025, 1100)), g.n(3, (3, 7))), "i32"), labelled(distinct(g, *cube(g)), "u8"),
            labelled(tied(g, g.n(4, (5, 9)), g.n(5, (257, 300))), "i64"),
            (g.of([[1, 1], [1, 1], [0, 2], [2, 0], [0, 2]]), g.of([0, 0, 1, -1, 2], "i32"))]


def masked_accuracy_cases(g):
    def mask(shape, dtype):
        return g.of(g.i(*shape, hi=3).t * (-0.5 if dtype == "f32" else 1), dtype)
    return [(logits, labels, mask(labels.t.shape, dtype))
            for (logits, labels), dtype in zip(accuracy_cases(g), ["f32", "u8", "i32", "f32"])]


def accuracy(logits, labels, mask=None):
    hits = logits.argmax(-1).flatten() == labels.flatten()
    return (hits if mask is None else hits & (mask.flatten() != 0)).sum().reshape(1)


op("categoricalAccuracyCount", cases=accuracy_cases, diff=False,
   refuse=lambda g: [(g.f(2, 3), g.i(3, hi=3)), (g.f(2, 3), g.f(2))])(accuracy)
op("maskedCategoricalAccuracyCount", cases=masked_accuracy_cases, diff=False,
   refuse=lambda g: [(g.f(2, 3), g.i(2, hi=3), g.f(3))])(accuracy)


# ---------------------------------------------------------------- shape and indexing

def reshape_cases(g):
    a, b, c = cube(g)
    return [(g.f(a, b, c), [a * b, c]), (g.f(a, b, c), [c, -1, 1]), (stored(g, "u8", a, b), [-1]),
            (g.f(0, 4), [2, -1])]


op("reshape", cases=reshape_cases, refuse=lambda g: [(g.f(2, 3), [4, -1]), (g.f(2, 3), [-1, -1]), (g.f(2, 3), [5])])(
    lambda x, shape: like(x.reshape(shape), x))
op("transpose", refuse=lambda g: [(g.f(3),), (g.f(2, 3), 0, 2)],
   cases=lambda g: [(g.f(g.n(2, (33, 70)), g.n(3, (33, 70))),), (g.f(*cube(g)),), (g.f(*rank5(g)), 3, 0),
                    (stored(g, "u8", *cube(g)), 0, -1), (stored(g, "i64", 2, 3), 1, 1)])(
    lambda x, dim0=-2, dim1=-1: like(x.transpose(dim0, dim1), x))


def concat_cases(g):
    (a, b), (p, q, r) = wide(g), cube(g)
    return [([g.f(a, b), g.f(1, b)],), ([g.f(p, q, r), g.f(p, 0, r), g.f(p, 1, r, grad=False), g.f(p, 2, r)], 1),
            ([g.f(a, n) for n in (b, 1, 2, 1, 3, 1, 1, 2, 1)], -1), ([stored(g, "u8", a, n) for n in (b, 3)], 1),
            ([g.f(3)],)]


op("concat", cases=concat_cases, refuse=lambda g: [([g.f(2, 3), g.f(2, 4)],), ([],)])(
    lambda parts, dim=0: like(torch.cat(parts, dim), parts[0]))


def split_cases(g):
    (a, b), (p, q, r) = wide(g), cube(g)
    return [(g.f(a, b), [1, a - 1]), (g.f(p, q, r), [q - 2, 0, 2], 1), (g.f(a, b), [1, b - 3, 2], -1),
            (stored(g, "f16", a, b), [3, b - 3], 1)]


op("split", cases=split_cases, refuse=lambda g: [(g.f(4, 2), [1, 2]), (g.f(4, 2), [5, -1])])(
    lambda x, sizes, dim=0: [like(part, x) for part in x.split(sizes, dim)])


def slice_cases(g):
    a, b, c = wide(g), cube(g), rank5(g)
    return [(g.f(*a), 0, 1, a[0]), (g.f(*b), -1, 1, b[2] - 1), (g.f(*c), 2, 0, 2), (g.f(2, 3), 1, 2, 2)]


def cut(x, dim, start, end):
    return x.narrow(dim, start, end - start)


op("slice", cases=lambda g: slice_cases(g) + [(stored(g, "u8", *wide(g)), 1, 1, 4)],
   refuse=lambda g: [(g.f(2, 3), 1, 1, 4), (g.f(2, 3), 1, 2, 1), (g.f(2, 3), 1, -1, 2)])(
    lambda x, *where: like(cut(x, *where), x))
op("sliceBwd", diff=False, refuse=lambda g: [([2, 5], 1, 1, 4, g.f(2, 2)), ([2, 3], 1, 2, 4, g.f(2, 2))],
   cases=lambda g: [(list(x.t.shape), *where, g.f(*cut(x.t, *where).shape)) for x, *where in slice_cases(g)])(
    lambda shape, dim, start, end, d_out: vjp(lambda x: cut(x, dim, start, end), d_out.new_zeros(shape), d_out))


def repeat_cases(g):
    return [(g.f(*wide(g)), 2, 0), (g.f(*wide(g)), 3, -1), (g.f(*rank5(g)), 2, 2), (g.f(3), 1, 0)]


op("repeatInterleave", cases=lambda g: repeat_cases(g) + [(stored(g, "u8", *wide(g)), 3, 1)],
   refuse=lambda g: [(g.f(2, 3), -1, 1), (g.f(2, 3), 2, 2)])(
    lambda x, repeats, dim: like(x.repeat_interleave(repeats, dim), x))
op("repeatInterleaveBwd", diff=False, refuse=lambda g: [(g.f(2, 5), [2, 3], 2, 1)],
   cases=lambda g: [(g.f(*x.t.repeat_interleave(repeats, dim).shape), list(x.t.shape), repeats, dim)
                    for x, repeats, dim in repeat_cases(g)])(
    lambda d_out, shape, repeats, dim: vjp(lambda x: x.repeat_interleave(repeats, dim), d_out.new_zeros(shape), d_out))


def gather_cases(g):
    rows, width, vocab = g.n(4, (9, 19)), g.n(3, (9, 300)), g.n(5, (200, 256))
    return [(g.f(rows, width), g.i(g.n(5, (9, 19)), hi=rows)),
            (g.f(vocab, 3), g.i(2, g.n(3, (513, 600)), hi=vocab, dtype="u8")),
            (g.f(3, 2), g.of([1] * g.n(4, (65, 99)), "i64")), (g.f(3, 2), g.i(0, hi=3))]


def gather(table, indices):
    return table.index_select(0, indices.flatten())


op("gather", cases=lambda g: gather_cases(g) + [(ints(g, 3, 2, 2), g.i(4, hi=3))],
   refuse=lambda g: [(g.f(3, 2), g.of([0, 3], "i32")), (g.f(3, 2), g.of([-1], "i32")), (g.f(3, 2), g.of([1.0]))])(
    gather)
op("gatherBwd", diff=False,
   cases=lambda g: [(i, g.f(*i.t.shape, table.t.shape[1]), *table.t.shape) for table, i in gather_cases(g)],
   refuse=lambda g: [(g.of([0, 3], "i32"), g.f(2, 2), 3, 2), (g.of([0, 1], "i32"), g.f(2, 3), 3, 2)])(
    lambda indices, d_out, vocab, width:
    vjp(lambda table: gather(table, indices), d_out.new_zeros(vocab, width), d_out.reshape(-1, width)))


def gather_last_cases(g):
    (a, b), (p, q, r) = wide(g), cube(g)
    return [(g.f(a, b), g.i(a, 3, hi=b)), (g.f(p, q, r), g.i(p, q, 1, hi=r, dtype="i64")),
            (g.f(2, 2), g.i(2, g.n(5, (65, 99)), hi=2, dtype="u8"))]


op("gatherLastDim", cases=gather_last_cases,
   refuse=lambda g: [(g.f(2, 3), g.of([[3], [0]], "i32")), (g.f(2, 3), g.i(3, 1, hi=3))])(
    lambda x, indices: x.gather(-1, indices))
op("gatherLastDimBwd", diff=False,
   cases=lambda g: [(g.f(*i.t.shape), i, x.t.shape[-1]) for x, i in gather_last_cases(g)],
   refuse=lambda g: [(g.f(2, 1), g.of([[3], [0]], "i32"), 3), (g.f(2, 2), g.i(2, 1, hi=3), 3)])(
    lambda d_out, indices, width:
    vjp(lambda x: x.gather(-1, indices), d_out.new_zeros(*d_out.shape[:-1], width), d_out))


# ---------------------------------------------------------------- randomness

WORD, LONG = 2**32 - 1, 2**64 - 1


def philox(counter, key):
    """Philox4x32-10 of a 128-bit counter under a 64-bit key."""
    c0, c1, c2, c3 = (counter >> shift & WORD for shift in (0, 32, 64, 96))
    k0, k1 = key & WORD, key >> 32 & WORD
    for _ in range(10):
        a, b = 0xD2511F53 * c0, 0xCD9E8D57 * c2
        c0, c1, c2, c3 = b >> 32 ^ c1 ^ k0, b & WORD, a >> 32 ^ c3 ^ k1, a & WORD
        k0, k1 = k0 + 0x9E3779B9 & WORD, k1 + 0xBB67AE85 & WORD
    return [c0, c1, c2, c3]


# Random123's known-answer vectors.
assert philox(0, 0) == [0x6627E8D5, 0xE169C58D, 0xBC57AC4C, 0x9B00DBD8]
assert philox(2**128 - 1, LONG) == [0x408F276D, 0x41C83B0E, 0xA20BC7C6, 0x6D5451FD]
assert philox(0x03707344_13198A2E_85A308D3_243F6A88, 0x299F31D0_A4093822) == \
    [0xD16CFE09, 0x94FDCCEB, 0x5001E420, 0x24126EA1]


def words(count, seed, subsequence=0, offset=0):
    if seed == 0 and count:
        low, high, _, _ = philox(0, RUNNER_SEED)
        seed = high << 32 | low
    base = (subsequence & LONG) << 64 | offset & LONG
    return torch.tensor([w for block in range((count + 3) // 4) for w in philox(base + block, seed)][:count],
                        dtype=torch.int64)


def uniform(shape, seed):
    return ((words(math.prod(shape), seed) >> 8).double() / 2**24).reshape(shape)


def normal(shape, seed):
    count = math.prod(shape)
    u = uniform([count + count % 2], seed)
    radius, angle = (-2 * (u[0::2] + 2**-24).log()).sqrt(), 2 * math.pi * u[1::2]
    return torch.stack([radius * angle.cos(), radius * angle.sin()], 1).flatten()[:count].reshape(shape)


def seed64(g):
    """A nonzero Lua integer with both halves in use."""
    return g.random.randrange(2**32, 2**63) * g.random.choice([1, -1])


def blank(g, *shape):
    return g.of(torch.zeros(shape))


op("setRngSeed", cases=lambda g: [(0,), (seed64(g),)], refuse=lambda g: [(1.5,), (None,)], diff=False)(
    lambda seed: None)
op("philoxUniform", diff=False, tol=1e-6, refuse=lambda g: [(ints(g, 3), 0, 1, 1), (g.f(3), 2, 1, 1)],
   cases=lambda g: [(blank(g, *wide(g)), 0, 1, 1), (blank(g, *long(g)), -2, 3.5, seed64(g)), (g.of([NAN]), 0, 1, -1),
                    (g.f(0, 3),), (blank(g, *wide(g)),)])(
    lambda x, low=0.0, high=1.0, seed=0: low + (high - low) * uniform(x.shape, seed))
op("philoxNormal", diff=False, refuse=lambda g: [(ints(g, 3), 0, 1, 1), (g.f(3), 0, -1, 1)],
   cases=lambda g: [(blank(g, *wide(g)), 0, 1, 1), (blank(g, *long(g)), -2, 0.5, seed64(g)), (g.of([NAN]), 0, 1, -1),
                    (g.f(0, 3),), (blank(g, *wide(g)),)])(
    lambda x, mean=0.0, stddev=1.0, seed=0: mean + stddev * normal(x.shape, seed))


def initialiser(name, draw, spread):
    def reference(shape, dtype="f32"):
        rows, cols = (shape[0], math.prod(shape[1:])) if len(shape) > 1 else (1, shape[0])
        return converted(draw(shape) * spread(rows, max(cols, 1)), dtype)

    op(name, cases=lambda g: [([0, 3],), ([2, 0, 3], "f16"), (wide(g),), (cube(g),)],
       refuse=lambda g: [([2, -1],), ([2, 3], "i32")], diff=False)(reference)


def symmetric(shape):
    return 2 * uniform(shape, 0) - 1


initialiser("rand", lambda shape: uniform(shape, 0), lambda rows, cols: 1)
initialiser("randN", lambda shape: normal(shape, 0), lambda rows, cols: 1)
initialiser("randXavier", symmetric, lambda rows, cols: math.sqrt(1 / cols))
initialiser("randGlorotUniform", symmetric, lambda rows, cols: math.sqrt(6 / (rows + cols)))
initialiser("randKaimingUniform", symmetric, lambda rows, cols: math.sqrt(6 / cols))


@op("dropoutMask", diff=("out",), refuse=lambda g: [(g.f(3), 1.0, 1), (g.f(3), 0.5)],
    cases=lambda g: [(g.f(*wide(g)), 0.5, 7), (g.f(*cube(g)), 0.3, seed64(g), seed64(g), seed64(g)),
                     (g.f(g.n(19, (1025, 1500))), 0.5, seed64(g), 3, 2**32 - 2),
                     (g.f(g.n(19, (33, 99))), 0.5, seed64(g), 2**32 - 1, -2), (g.f(3), 0, 1)])
def dropout_mask(x, p, seed, subsequence=0, offset=0):
    keep = words(x.numel(), seed, subsequence, offset).reshape(x.shape) >= math.floor(p * 2**32)
    return dict(out=torch.where(keep, x / (1 - p), 0), mask=M(keep.long(), "u8"))


@op("dropout", refuse=lambda g: [(g.f(3), 1.0, 1), (g.f(3), -0.1, 1)],
    cases=lambda g: [(g.f(*wide(g)), 0.5, 7), (g.f(*long(g)), 0.1, seed64(g)), (g.of([INF] * 9), 0.75, seed64(g)),
                     (g.f(3), 0), (g.f(*wide(g)), 0.5)])
def dropout(x, p, seed=0):
    return x * 1 if p == 0 else dropout_mask(x, p, seed)["out"]


def draw(row, u, temperature, k, p):
    """The chosen class, and how far (as a share of the mass) the choice is from changing."""
    order = torch.arange(len(row))
    if k > 0 or p < 1:
        order = row.sort(descending=True, stable=True).indices[:k if k > 0 else None]
    mass, margin = F.softmax(row[order] / temperature, 0).cumsum(0), 1.0
    if p < 1:
        margin = float((mass - p).abs().min())
        mass = mass[:int((mass < p).sum()) + 1]
    share = mass / mass[-1]
    inner = share[(share > 0) & (share < 1)]
    return int(order[int((share <= u).sum())]), min([margin] + (inner - u).abs().tolist())


def sample_cases(g):
    def case(shape, temperature, k, p, seed, source=spread):
        rows = []
        for u in uniform([math.prod(shape[:-1])], seed):
            candidates = (source(g, shape[-1]).t for _ in range(1000))
            rows.append(next(row for row in candidates if draw(row, u, temperature, k, p)[1] > 5e-5))
        return g.of(torch.stack(rows).reshape(shape)), temperature, k, p, seed

    def masked(g, classes):
        row = g.f(classes)
        row.t[0::2] = -INF
        return row

    def batch():
        return g.n(8, (9, 33)), g.n(6, (9, 300))

    return [case(batch(), 1.0, 0, 1.0, 1), case(batch(), 0.7, 3, 1.0, seed64(g)), case(batch(), 1.5, 0, 0.7, seed64(g)),
            case(cube(g), 2.0, 3, 0.8, seed64(g)), case(batch(), 1.0, 4, 2.0, seed64(g), tied),
            case(batch(), 1.0, -1, 1.0, seed64(g), masked), case((3, *long(g)), 1.0, 0, 0.9, seed64(g)),
            case(long(g), 1.0, 9999, 1.0, seed64(g)), (distinct(g, *wide(g)), 1.0, 0, 0.0, 5),
            (tied(g, *wide(g)), 0), case(batch(), 1.0, 0, 1.0, 0)[:1]]


@op("sampleLogits", cases=sample_cases, refuse=lambda g: [(g.f(2, 0),), (ints(g, 2, 3),)], diff=False)
def sample_logits(logits, temperature=1.0, k=0, p=1.0, seed=0):
    rows = logits.reshape(-1, logits.shape[-1])
    chosen = rows.argmax(-1) if temperature <= 0 else \
        torch.tensor([draw(row, u, temperature, k, p)[0] for row, u in zip(rows, uniform([len(rows)], seed))])
    return chosen.reshape(logits.shape[:-1] or [1])
