"""Products, norms, attention, convolution, pooling and losses. Contract: docs/reference/ops/."""
import math

import torch
import torch.nn.functional as F

from caselib import op

LONG = (1025, 1100)
MASK_FILL = -1e9


def odd(g, small, big):
    return g.n(small, big) | 1 if g.big else small


def values(args):
    return [getattr(a, "t", a) for a in args]


def like(g, t):
    """A random matrix of the shape of `t`, to serve as an output gradient."""
    return g.f(*t.shape, grad=False)


def edited(g, m, index, value):
    t = m.t.clone()
    t[index] = value
    return g.of(t, m.dtype, m.grad)


def shifted(g, m, offset):
    return g.of(m.t + offset, m.dtype, m.grad)


def vjp(forward, dy, **inputs):
    """Gradients of `forward(*inputs)` under `dy`, keyed like `inputs`; an absent input has none."""
    leaves = {k: t.detach().requires_grad_() for k, t in inputs.items() if t is not None}
    out = forward(*(leaves.get(k) for k in inputs))
    return dict(zip(leaves, torch.autograd.grad(out, list(leaves.values()), dy)))


def grad(forward, dy, x):
    return vjp(forward, dy, x=x)["x"]


def off_kink(cases, preactivation):
    """Redraws each case until no input of its ReLU is nearly, but not exactly, zero."""
    def clear(args):
        z = preactivation(*values(args)).abs()
        return not ((z > 0) & (z < 1e-4)).any()

    def draw(g):
        rows = cases(g)
        for i in range(len(rows)):
            while not clear(rows[i]):
                rows[i] = cases(g)[i]
        return rows
    return draw


def backward_cases(cases, forward, arrange):
    """Cases of a backward op: `arrange(dy, out, *forward arguments)` for each case of its forward op."""
    def draw(g):
        rows = []
        for args in cases(g):
            out = forward(*values(args))
            rows.append(arrange(like(g, out), g.of(out), *args))
        return rows
    return draw


# Matrix products

def dense(g, rows, k, n):
    return g.f(*rows, k), g.f(n, k, scale=k ** -0.5)


def linear_cases(g):
    n, m = odd(g, 3, (33, 70)), odd(g, 2, (9, 20))
    x, w = dense(g, [odd(g, 2, (9, 20))], odd(g, 3, (9, 40)), odd(g, 2, (65, 140)))
    return [(*dense(g, [odd(g, 2, (33, 70))], odd(g, 4, (33, 90)), n), g.f(n)),
            (*dense(g, [2, odd(g, 2, (33, 70))], odd(g, 3, (9, 33)), m), g.f(m)),
            (edited(g, x, 0, 0), w, None),
            (*dense(g, [1], odd(g, 1, LONG), 3), g.f(3))]


def linear_refusals(g):
    return [(g.f(2, 3), g.f(3, 2), None), (g.f(2, 3), g.f(2, 3), g.f(3))]


@op("linear", refuse=linear_refusals,
    cases=lambda g: linear_cases(g)[:2] + [dense(g, [], odd(g, 3, LONG), odd(g, 2, (5, 9)))])
def linear(x, weight, bias=None):
    return F.linear(x, weight, bias)


relu_cases = off_kink(linear_cases, linear)


@op("linearRelu", cases=relu_cases, refuse=linear_refusals)
def linear_relu(x, weight, bias):
    return F.relu(linear(x, weight, bias))


def saturating_cases(g):
    return linear_cases(g)[:3] + [(*dense(g, [1], odd(g, 2, LONG), 4), g.of([-100, -12, 12, 100], grad=True))]


@op("linearGelu", cases=saturating_cases, refuse=linear_refusals, tol=3e-5)
def linear_gelu(x, weight, bias):
    return F.gelu(linear(x, weight, bias), approximate="tanh")


@op("linearSilu", cases=saturating_cases, refuse=linear_refusals)
def linear_silu(x, weight, bias):
    return F.silu(linear(x, weight, bias))


@op("linearDataBwd", diff=False, refuse=lambda g: [(g.f(2, 3), g.f(2, 3))],
    cases=backward_cases(linear_cases, linear, lambda dy, out, x, w, b: (dy, w)))
def linear_data_bwd(dy, weight):
    return grad(lambda x: linear(x, weight), dy, dy.new_zeros(*dy.shape[:-1], weight.shape[1]))


@op("linearDataReluBwd", diff=False, refuse=lambda g: [(g.f(2, 2), g.f(2, 3), g.f(2, 2))],
    cases=backward_cases(linear_cases, linear, lambda dy, out, x, w, b: (dy, w, x)))
def linear_data_relu_bwd(dy, weight, activation):
    return grad(lambda x: linear(F.relu(x), weight), dy, activation)


@op("linearReluBwdData", diff=False, refuse=lambda g: [(g.f(2, 2), g.f(2, 3), g.f(2, 3))],
    cases=backward_cases(linear_cases, linear_relu, lambda dy, out, x, w, b: (dy, w, out)))
def linear_relu_bwd_data(dy, weight, activation):
    return grad(lambda x: F.relu(linear(x, weight) + activation), dy, dy.new_zeros(*dy.shape[:-1], weight.shape[1]))


def weight_bwd_cases(g):
    shapes = [([odd(g, 3, (33, 70))], odd(g, 4, (33, 90)), odd(g, 2, (33, 70))),
              ([2, odd(g, 2, (513, 560))], odd(g, 3, (3, 7)), 2),
              ([1], odd(g, 1, (129, 300)), odd(g, 3, (9, 20)))]
    return [(g.f(*rows, k), g.f(*rows, n)) for rows, k, n in shapes]


@op("linearWeightBiasBwd", diff=False, cases=weight_bwd_cases, refuse=lambda g: [(g.f(2, 3), g.f(3, 2))])
def linear_weight_bias_bwd(x, dy):
    n, k = dy.shape[-1], x.shape[-1]
    return vjp(lambda w, b: linear(x, w, b), dy, dWeight=x.new_zeros(n, k), dBias=x.new_zeros(n))


@op("linearWeightBwd", diff=False, cases=weight_bwd_cases, refuse=lambda g: [(g.f(2, 3), g.f(3, 2))])
def linear_weight_bwd(x, dy):
    return linear_weight_bias_bwd(x, dy)["dWeight"]


def mat_mul_cases(g):
    # The "bf16" operands are exact in bfloat16, so the answer holds whether or not they are rounded.
    exact = [g.of(m.t.bfloat16()) for m in dense(g, [odd(g, 2, (17, 40))], odd(g, 3, (33, 70)), odd(g, 2, (17, 40)))]
    return [dense(g, [odd(g, 2, (129, 140))], odd(g, 4, (65, 90)), odd(g, 3, (129, 140))),
            (*dense(g, [2, odd(g, 2, (5, 20))], odd(g, 3, (257, 300)), odd(g, 2, (9, 33))), "f32"),
            (*dense(g, [1], odd(g, 1, LONG), odd(g, 3, (5, 11))), "auto"),
            (*exact, "bf16")]


@op("matMulNt", cases=mat_mul_cases, refuse=lambda g: [(g.f(2, 3), g.f(3, 2)), (g.f(2, 3), g.f(2, 3), "fast")])
def mat_mul_nt(a, b, precision="auto"):
    return F.linear(a, b)


def bmm_cases(transposed):
    def draw(g):
        shapes = [([2], odd(g, 2, (33, 50)), odd(g, 3, (33, 70)), odd(g, 4, (17, 70))),
                  ([2, g.n(1, (2, 3))], odd(g, 2, (5, 17)), odd(g, 2, (9, 33)), odd(g, 3, (5, 17))),
                  ([], 1, odd(g, 1, LONG), 3)]
        return [(g.f(*lead, m, k), g.f(*lead, *((n, k) if transposed else (k, n)), scale=k ** -0.5))
                for lead, m, k, n in shapes]
    return draw


@op("bmm", cases=bmm_cases(False), refuse=lambda g: [(g.f(1, 2, 3), g.f(1, 2, 3)), (g.f(2, 1, 2), g.f(3, 2, 1))])
def bmm(a, b):
    return a @ b


@op("bmmNt", cases=bmm_cases(True), refuse=lambda g: [(g.f(1, 2, 3), g.f(1, 3, 2)), (g.f(2, 1, 2), g.f(3, 1, 2))])
def bmm_nt(a, b):
    return a @ b.mT


# Normalisation

def norm_inputs(g):
    """(x, eps): plain; rank 3 with a zero row and an eps that matters; far from zero mean; one column or many."""
    return [(g.f(odd(g, 2, (9, 20)), odd(g, 4, (33, 130))), 1e-5),
            (edited(g, g.f(2, odd(g, 2, (3, 9)), odd(g, 3, (9, 33))), (0, 0), 0), 0.25),
            (shifted(g, g.f(odd(g, 1, (3, 5)), odd(g, 5, (129, 300)), scale=2), 100), 1e-5),
            (g.f(2, odd(g, 1, LONG)), 0.1)]


def column(g, x):
    return g.f(x.t.shape[-1])


def layer_norm_cases(g):
    return [(x, column(g, x), None if i == 1 else column(g, x), eps) for i, (x, eps) in enumerate(norm_inputs(g))]


@op("layerNorm", cases=layer_norm_cases,
    refuse=lambda g: [(g.f(2, 3), g.f(2), g.f(3), 1e-5), (g.i(2, 3, hi=5), g.f(3), g.f(3), 1e-5)])
def layer_norm(x, weight, bias, eps):
    return F.layer_norm(x, x.shape[-1:], weight, bias, eps)


def layer_norm_bwd_cases(g):
    rows = []
    for i, (x, w, b, eps) in enumerate(layer_norm_cases(g)):
        var, mean = torch.var_mean(x.t, -1, correction=0)
        saved = [g.of(t) if i == 0 else None for t in (layer_norm(*values((x, w, b, eps))), mean, (var + eps).rsqrt())]
        rows.append((x, w, b, *saved, like(g, x.t)) + ((eps,) if i else ()))
    return rows


@op("layerNormBwd", diff=False, cases=layer_norm_bwd_cases,
    refuse=lambda g: [(g.f(2, 3), g.f(3), g.f(3), None, None, None, g.f(3, 2))])
def layer_norm_bwd(x, weight, bias, out, mean, rstd, dy, eps=1e-5):
    return vjp(lambda *a: layer_norm(*a, eps), dy, dX=x, dWeight=weight, dBias=bias)


def rms_norm_cases(g):
    return [(x, column(g, x), eps) for x, eps in norm_inputs(g)]


@op("rmsNorm", cases=rms_norm_cases, refuse=lambda g: [(g.f(2, 3), g.f(2), 1e-5)])
def rms_norm(x, weight, eps):
    return F.rms_norm(x, x.shape[-1:], weight, eps)


def rms_norm_bwd_cases(g):
    faint = g.f(2, odd(g, 3, (33, 130)), scale=3e-3)  # so small that the default eps decides the answer
    return [(faint, column(g, faint), like(g, faint.t))] + \
        [(x, w, like(g, x.t), eps) for x, w, eps in rms_norm_cases(g)[1:]]


@op("rmsNormBwd", diff=False, cases=rms_norm_bwd_cases, refuse=lambda g: [(g.f(2, 3), g.f(3), g.f(3, 2))])
def rms_norm_bwd(x, weight, dy, eps=1e-5):
    return vjp(lambda *a: rms_norm(*a, eps), dy, dX=x, dWeight=weight)


@op("residualRmsNorm", refuse=lambda g: [(g.f(2, 3), g.f(3, 2), g.f(3), 1e-5)],
    cases=lambda g: [(x, g.f(*x.t.shape), w, eps) for i, (x, w, eps) in enumerate(rms_norm_cases(g)) if i != 2])
def residual_rms_norm(a, b, weight, eps):
    residual = a + b
    return dict(out=rms_norm(residual, weight, eps), residual=residual)


def gated_cases(g):
    return [(x, w, b, g.f(*x.t.shape, scale=2), eps) for x, w, b, eps in layer_norm_cases(g)]


@op("rmsNormGated", refuse=lambda g: [(g.f(2, 3), g.f(3), None, g.f(2, 2), 1e-5)],
    cases=lambda g: [args + order for args, order in zip(gated_cases(g), [(), (False,), (False,), (True,)])])
def rms_norm_gated(x, weight, bias, z, eps, norm_before_gate=True):
    bias = 0 if bias is None else bias
    if norm_before_gate:
        return (rms_norm(x, weight, eps) + bias) * F.silu(z)
    return rms_norm(x * F.silu(z), weight, eps) + bias


@op("rmsNormGatedBwd", diff=False, refuse=lambda g: [(g.f(2, 3), g.f(3), None, g.f(2, 3), g.f(2, 2), 1e-5)],
    cases=backward_cases(gated_cases, rms_norm_gated, lambda dy, out, x, w, b, z, eps: (x, w, b, z, dy, eps)))
def rms_norm_gated_bwd(x, weight, bias, z, dy, eps):
    return vjp(lambda *a: rms_norm_gated(*a, eps), dy, dX=x, dWeight=weight, dBias=bias, dZ=z)


def channel_cases(g):
    b, c, t = 2, odd(g, 3, (9, 40)), odd(g, 2, (17, 70))
    c2, t2, c3 = odd(g, 4, (257, 300)), odd(g, 2, (3, 5)), odd(g, 1, LONG)
    return [(g.f(b, c, t), g.f(c), g.f(c), b, c, t, 1e-5),
            (g.f(c2, t2), g.f(c2), None, 1, c2, t2, 0.25),
            (g.f(2, c3, 1), g.f(c3), g.f(c3), 2, c3, 1, 0.1)]


def channel_refusals(g):
    return [(g.f(1, 3, 2), g.f(3), g.f(3), 1, 3, 3, 1e-5), (g.f(1, 3, 2), g.f(2), g.f(2), 1, 3, 2, 1e-5)]


@op("channelNorm", cases=channel_cases, refuse=channel_refusals)
def channel_norm(x, weight, bias, batch, channels, seq_len, eps):
    return layer_norm(x.reshape(batch, channels, seq_len).mT, weight, bias, eps).mT.reshape(x.shape)


@op("channelNormRelu", cases=off_kink(channel_cases, channel_norm), refuse=channel_refusals)
def channel_norm_relu(*args):
    return F.relu(channel_norm(*args))


@op("channelNormBwd", diff=False, refuse=lambda g: [(g.f(1, 3, 2), g.f(3), g.f(1, 3, 1), 1, 3, 2, 1e-5)],
    cases=backward_cases(channel_cases, channel_norm, lambda dy, out, x, w, b, *rest: (x, w, dy, *rest)))
def channel_norm_bwd(x, weight, dy, *rest):
    return vjp(lambda *a: channel_norm(*a, *rest), dy, dX=x, dWeight=weight, dBias=torch.zeros_like(weight))


@op("channelNormReluBwd", diff=False,
    refuse=lambda g: [(g.f(1, 3, 2), g.f(3), g.f(1, 3, 1), g.f(1, 3, 2), 1, 3, 2, 1e-5)],
    cases=backward_cases(channel_cases, channel_norm_relu, lambda dy, out, x, w, b, *rest: (x, w, out, dy, *rest)))
def channel_norm_relu_bwd(x, weight, out, dy, *rest):
    return channel_norm_bwd(x, weight, grad(F.relu, dy, out), *rest)


def batch_norm_cases(g):
    def affine(*shape, offset=0):
        return shifted(g, g.f(*shape, scale=2), offset), g.f(shape[1]), g.f(shape[1])

    def running(c):
        return g.f(c, grad=False), g.f(c, lo=0.5, hi=2, grad=False)
    c, c2 = odd(g, 2, (3, 9)), odd(g, 3, (65, 140))
    return [(*affine(2, c, odd(g, 1, (5, 9)), odd(g, 3, (9, 20))), *running(c)),
            (*affine(2, c, odd(g, 2, (5, 9)), odd(g, 2, (9, 20))), *running(c), True),
            (*affine(3, c2, 1, 1), *running(c2), True, 0.25, 0.3),
            (*affine(1, 2, odd(g, 1, (17, 19)), odd(g, 5, (17, 19)), offset=50), None, None, True)]


@op("batchNorm2d", cases=batch_norm_cases, diff=("out",),
    refuse=lambda g: [(g.f(2, 2, 1, 1), g.f(2), g.f(2), None, None),
                      (g.f(1, 2, 1, 1), g.f(2), g.f(2), None, None, True)])
def batch_norm(x, gamma, beta, running_mean, running_var, training=False, eps=1e-5, momentum=0.1):
    running = [None if t is None else t.clone() for t in (running_mean, running_var)]
    out = F.batch_norm(x, *running, gamma, beta, training, momentum, eps)
    var, mean = torch.var_mean(x.detach(), (0, 2, 3), correction=0) if training else (running_var, running_mean)
    result = dict(out=out, mean=mean, var=var)
    if running_mean is not None:
        result.update(runningMean=running[0], runningVar=running[1])
    return result


def batch_norm_bwd_cases(g):
    rows = []
    for i, args in enumerate(batch_norm_cases(g)):
        x, gamma, beta, _, _, *options = args
        training, eps = (options + [False, 1e-5][len(options):])[:2]
        saved = {k: g.of(t) for k, t in batch_norm(*values(args)).items()}
        beta, out = (beta, saved["out"]) if i < 2 else (None, None)
        rows.append((x, gamma, beta, saved["mean"], saved["var"], out, like(g, x.t), eps, training))
    return rows


@op("batchNorm2dBwd", diff=False, cases=batch_norm_bwd_cases,
    refuse=lambda g: [(g.f(2, 2, 1, 1), g.f(2), None, g.f(3), g.f(2, lo=1, hi=2), None, g.f(2, 2, 1, 1), 1e-5, False)])
def batch_norm_bwd(x, gamma, beta, mean, var, out, dy, eps, training):
    return vjp(lambda *a: batch_norm(*a, mean, var, training, eps)["out"], dy,
               dX=x, dGamma=gamma, dBeta=torch.zeros_like(gamma))


# Attention

def heads_cases(g):
    shapes = [(2, odd(g, 2, (5, 17)), g.n(2, (3, 5)), odd(g, 2, (9, 33))),
              (1, odd(g, 3, (17, 40)), 1, odd(g, 2, (33, 70))),
              (2, odd(g, 2, (3, 9)), odd(g, 3, (9, 17)), 1)]
    return [(g.f(*([b, s] if i == 2 else [b * s]), h * d), b, s, h) for i, (b, s, h, d) in enumerate(shapes)]


@op("splitHeads", cases=heads_cases, refuse=lambda g: [(g.f(2, 3), 1, 2, 2), (g.f(3, 2), 2, 2, 1)])
def split_heads(x, batch, seq_len, heads):
    return x.reshape(batch, seq_len, heads, -1).transpose(1, 2).reshape(batch * heads, seq_len, -1)


@op("mergeHeads", refuse=lambda g: [(g.f(2, 2, 1), 1, 2, 3), (g.f(2, 2, 1), 1, 1, 2)],
    cases=lambda g: [(g.f(*split_heads(x.t, *rest).shape), *rest) for x, *rest in heads_cases(g)])
def merge_heads(x, batch, seq_len, heads):
    return x.reshape(batch, heads, seq_len, -1).transpose(1, 2).reshape(batch * seq_len, -1)


def future(rows, columns, offset=0):
    return torch.ones(rows, columns, dtype=torch.bool).triu(1 + offset)


def score_cases(g):
    s = odd(g, 3, (17, 50))
    return [(g.f(2, s, s),), (g.f(odd(g, 2, (5, 9)), odd(g, 4, (257, 300))),), (g.f(1, 2, odd(g, 3, (17, 40)), 2),)]


@op("causalMask", cases=lambda g: [(odd(g, 3, (33, 70)),)] + score_cases(g), refuse=lambda g: [(0,), (g.f(3),)])
def causal_mask(scores):
    if isinstance(scores, int):
        scores = torch.zeros(scores, scores, dtype=torch.float64)
    return scores.masked_fill(future(*scores.shape[-2:]), MASK_FILL)


@op("causalMaskBwd", diff=False, cases=score_cases, refuse=lambda g: [(g.f(3),)])
def causal_mask_bwd(dy):
    return grad(causal_mask, dy, torch.zeros_like(dy))


def holes(g, *shape):
    """An additive mask of finite values and -inf that leaves at least one key in each row."""
    t = g.f(*shape).t
    return g.of(t.masked_fill((g.f(*shape).t > 0.4) & (t < t.amax(-1, keepdim=True)), -math.inf))


def softmax_cases(g):
    r, c, s, k = odd(g, 2, (9, 20)), odd(g, 4, (65, 300)), odd(g, 3, (9, 33)), odd(g, 3, (9, 70))
    return [(g.f(r, c, scale=4), g.f(r, c, grad=False), 0.5),
            (g.f(2, s, s, scale=4), g.of(causal_mask(s)), 0.35),
            (g.f(2, 2, k, scale=2), edited(g, holes(g, 2, 1, k), 1, -math.inf), 1.0),
            (g.f(2, r, c, scale=2), g.f(r, c), 0.7),
            (shifted(g, g.f(2, odd(g, 3, LONG), scale=2), 50), None, 2.0)]


@op("softmaxScaledMasked", cases=softmax_cases,
    refuse=lambda g: [(g.f(2, 3), g.f(2, 2), 1.0), (g.f(1, 3), g.f(2, 3), 1.0)])
def softmax_scaled_masked(scores, mask, scale):
    z = scores * scale + (0 if mask is None else mask)
    dead = z.isneginf().all(-1, keepdim=True)
    return z.masked_fill(dead, 0).softmax(-1).masked_fill(dead, 0)


@op("softmaxScaledMaskedBwd", diff=False, refuse=lambda g: [(g.f(2, 3), g.f(3, 2), 1.0)],
    cases=backward_cases(softmax_cases, softmax_scaled_masked, lambda dy, out, x, mask, scale: (out, dy, scale)))
def softmax_scaled_masked_bwd(out, dy, scale):
    return grad(lambda x: softmax_scaled_masked(x, out.log(), scale), dy, torch.zeros_like(out))


def flash_cases(g):
    def qkv(*shape):
        return [g.f(*shape) for _ in range(3)]
    d = odd(g, 2, (9, 33))
    q, k, v = qkv(1, odd(g, 3, (9, 33)), odd(g, 2, (3, 7)))
    return [(*qkv(2, odd(g, 3, (33, 70)), d), d ** -0.5),
            (*qkv(1, odd(g, 1, (17, 40)), g.n(3, (64, 64))), 0.2),
            (edited(g, q, (..., 0), 48), edited(g, k, (..., 0), 2), v, 1.0)  # scores whose exp overflows float32
            ] + ([(*qkv(1, odd(g, 0, LONG), 3), 1.0)] if g.big else [])


@op("flashAttentionCausal", cases=flash_cases,
    refuse=lambda g: [(g.f(1, 2, 2), g.f(1, 3, 2), g.f(1, 3, 2), 1.0), (g.f(2, 2), g.f(2, 2), g.f(2, 2), 1.0)])
def flash_attention(q, k, v, scale):
    return F.scaled_dot_product_attention(q, k, v, is_causal=True, scale=scale)


def flash_bwd_cases(g):
    rows = []
    for i, (q, k, v, scale) in enumerate(flash_cases(g)):
        out, lse = flash_attention(q.t, k.t, v.t, scale), causal_mask(q.t @ k.t.mT * scale).logsumexp(-1)
        rows.append((q, k, v, *((None, None) if i == 1 else (g.of(out), g.of(lse))), like(g, out), scale))
    return rows


@op("flashAttentionCausalBwd", diff=False, cases=flash_bwd_cases,
    refuse=lambda g: [(*(g.f(1, 2, 1) for _ in range(4)), g.f(1, 3), g.f(1, 2, 1), 1.0)])
def flash_attention_bwd(q, k, v, out, log_sum_exp, dy, scale):
    return vjp(lambda *a: flash_attention(*a, scale), dy, dQ=q, dK=k, dV=v)


def attention_cases(g):
    def qkv(b, h, kv_heads, sq, sk, d):
        return g.f(b, h, sq, d), g.f(b, kv_heads, sk, d), g.f(b, kv_heads, sk, d)
    sq, sk, s = odd(g, 2, (5, 17)), odd(g, 3, (33, 70)), odd(g, 3, (9, 33))
    return [qkv(1, 2, 2, odd(g, 2, (33, 70)), odd(g, 3, (17, 70)), odd(g, 2, (9, 33))),
            (*qkv(1, 4, 2, sq, sk, g.n(2, (64, 64))), dict(causal=True)),
            (*qkv(1, 2, 1, 1, odd(g, 4, LONG), odd(g, 2, (3, 7))), dict(causal=True, scale=1.5)),
            (*qkv(2, 2, 1, sq, sk, odd(g, 1, (5, 17))), dict(mask=holes(g, 2, 1, 1, sk), scale=0.4)),
            (*qkv(1, 2, 1, s + 1, s, odd(g, 2, (5, 17))),
             dict(causal=True, mask=edited(g, holes(g, 2, s + 1, s), (1, 2), -math.inf))),
            (*qkv(2, 2, 1, sq, sk, odd(g, 2, (5, 17))), dict(causal=True, mask=g.f(2, sq, sk)))]


@op("attention", cases=attention_cases,
    refuse=lambda g: [(g.f(1, 3, 1, 2), g.f(1, 2, 1, 2), g.f(1, 2, 1, 2)),
                      (g.f(1, 1, 2, 1), g.f(1, 1, 3, 1), g.f(1, 1, 3, 1), dict(mask=g.f(3, 2)))])
def attention(q, k, v, options=None):
    options, sq, sk = options or {}, q.shape[2], k.shape[2]
    mask = q.new_zeros(*q.shape[:3], sk) + options.get("mask", 0)
    if options.get("causal"):
        mask = mask.masked_fill(future(sq, sk, sk - sq), -math.inf)
    return F.scaled_dot_product_attention(q, k, v, mask, scale=options.get("scale"), enable_gqa=True)


def rope_cases(g):
    return [(g.f(2, odd(g, 3, (9, 40)), 2 * odd(g, 2, (5, 17))),),
            (g.f(odd(g, 1, (3, 5)), odd(g, 2, (5, 9)), 2 * odd(g, 3, (17, 33))), g.n(5, (30, 90)), 500.0, True),
            (g.f(2, 2, 1, g.n(4, (128, 128))), g.n(17, (30, 90)), 1e6, False)]


@op("rope", cases=rope_cases, refuse=lambda g: [(g.f(1, 2, 3),), (g.f(1, 2, 2), -1)])
def rope(x, position_offset=0, theta=10000.0, interleaved=False):
    s, d = x.shape[-2:]
    positions = position_offset + torch.arange(s, dtype=x.dtype)
    angle = positions[:, None] * theta ** (-torch.arange(0, d, 2, dtype=x.dtype) / d)
    a, b = (x[..., 0::2], x[..., 1::2]) if interleaved else x.chunk(2, -1)
    turned = [a * angle.cos() - b * angle.sin(), a * angle.sin() + b * angle.cos()]
    return torch.stack(turned, -1).flatten(-2) if interleaved else torch.cat(turned, -1)


# Convolution

def kernel(g, *shape):
    return g.f(*shape, scale=math.prod(shape[1:]) ** -0.5)


def conv1d_cases(g):
    c, o, c2, o2 = odd(g, 2, (5, 17)), odd(g, 2, (9, 33)), odd(g, 2, (3, 9)), odd(g, 1, (3, 9))
    return [(g.f(2, c, odd(g, 4, (33, 70))), kernel(g, o, c, 3), g.f(o), 1, 0, 1),
            (g.f(1, c2, odd(g, 7, (129, 300))), kernel(g, o2, c2, 3), g.f(o2), 2, 3, 2),
            (g.f(1, 1, odd(g, 6, LONG)), kernel(g, 2, 1, 2), None, 3, 1, 1)]


def defaults_first(cases, count):
    """Leaves the last `count` arguments of the first case to their defaults."""
    return lambda g: [args[:-count] if i == 0 else args for i, args in enumerate(cases(g))]


def conv1d_refusals(g):
    return [(g.f(1, 2, 3), g.f(1, 1, 2), None), (g.f(1, 1, 4), g.f(1, 1, 3), None, 1, 0, 2)]


@op("conv1dGemm", cases=defaults_first(conv1d_cases, 3), refuse=conv1d_refusals)
def conv1d(x, weight, bias, stride=1, padding=0, dilation=1):
    return F.conv1d(x, weight, bias, stride, padding, dilation)


@op("conv1dReluGemm", cases=defaults_first(off_kink(conv1d_cases, conv1d), 3), refuse=conv1d_refusals)
def conv1d_relu(*args):
    return F.relu(conv1d(*args))


@op("conv1dBwdData", diff=False, refuse=lambda g: [(g.f(1, 1, 2), g.f(1, 1, 2), 1, 0, 1, [1, 1, 5])],
    cases=backward_cases(conv1d_cases, conv1d, lambda dy, out, x, w, b, *rest: (dy, w, *rest, list(x.t.shape))))
def conv1d_bwd_data(dy, weight, stride, padding, dilation, shape):
    return grad(lambda x: conv1d(x, weight, None, stride, padding, dilation), dy, dy.new_zeros(shape))


def weight_gradients(forward):
    return lambda x, dy, weight, *rest: vjp(lambda w, b: forward(x, w, b, *rest), dy,
                                            dWeight=weight, dBias=dy.new_zeros(dy.shape[1]))


def weight_arguments(dy, out, x, weight, bias, *rest):
    return (x, dy, weight, *rest)


op("conv1dBwdWeight", diff=False, cases=backward_cases(conv1d_cases, conv1d, weight_arguments),
   refuse=lambda g: [(g.f(1, 1, 5), g.f(1, 1, 2), g.f(1, 1, 2), 1, 0, 1)])(weight_gradients(conv1d))


def unfold_cases(g):
    return [(x, w.t.shape[2], *rest) for x, w, _, *rest in conv1d_cases(g)]


@op("im2Col1d", cases=defaults_first(unfold_cases, 1),
    refuse=lambda g: [(g.f(1, 1, 2), 3, 1, 0), (g.f(1, 1, 3), 2, 0, 0)])
def im2col(x, k, stride, padding, dilation=1):
    return F.unfold(x[:, :, None], (1, k), (1, dilation), (0, padding), (1, stride)).mT.flatten(0, 1)


@op("col2Im1d", diff=False,
    refuse=lambda g: [(g.f(2, 3), 1, 1, 3, 2, 1, 0, 1, 2), (g.f(3, 2), 1, 1, 3, 2, 1, 0, 1, 3)],
    cases=backward_cases(unfold_cases, im2col,
                         lambda dy, out, x, *rest: (dy, *x.t.shape, *rest, len(out.t) // len(x.t))))
def col2im(columns, n, c, length, k, stride, padding, dilation, out_length):
    return grad(lambda x: im2col(x, k, stride, padding, dilation), columns, columns.new_zeros(n, c, length))


def conv2d_cases(g):
    c, o, cg, og, dw = odd(g, 2, (3, 9)), odd(g, 1, (9, 17)), g.n(2, (3, 5)), g.n(2, (3, 5)), odd(g, 2, (3, 9))
    c1, o1 = odd(g, 2, (33, 70)), odd(g, 2, (17, 40))
    return [(g.f(1, c, odd(g, 2, (9, 19)), odd(g, 3, (17, 35))), kernel(g, o, c, 3, 3), g.f(o), 1, 1),
            (g.f(g.n(1, (2, 2)), 2 * cg, odd(g, 3, (9, 13)), odd(g, 2, (9, 19))), kernel(g, 2 * og, cg, 2, 1),
             g.f(2 * og), 2, 0, 2),
            (g.f(2, dw, odd(g, 1, (5, 13)), odd(g, 2, (17, 20))), kernel(g, dw, 1, 3, 3), None, 3, 2, dw),
            (g.f(2, c1, odd(g, 1, (3, 5)), odd(g, 1, (3, 7))), kernel(g, o1, c1, 1, 1), g.f(o1), 1, 0, 1)]


@op("conv2d", cases=conv2d_cases,
    refuse=lambda g: [(g.f(1, 2, 1, 1), g.f(3, 1, 1, 1), None, 1, 0, 2),
                      (g.f(1, 1, 1, 2), g.f(1, 1, 2, 2), None, 1, 0)])
def conv2d(x, weight, bias, stride, padding, groups=1):
    return F.conv2d(x, weight, bias, stride, padding, 1, groups)


def data_arguments(dy, out, x, weight, bias, stride, padding, *groups):
    return (dy, weight, stride, padding, list(x.t.shape), *groups)


def data_gradient(forward):
    return lambda dy, weight, stride, padding, shape, *groups: \
        grad(lambda x: forward(x, weight, None, stride, padding, *groups), dy, dy.new_zeros(shape))


def data_refusals(g):
    return [(g.f(1, 1, 2, 2), g.f(1, 1, 1, 1), 1, 0, [1, 1, 2, 3])]


def weight_refusals(g):
    return [(g.f(1, 1, 2, 3), g.f(1, 1, 2, 2), g.f(1, 1, 1, 1), 1, 0)]


op("conv2dBwdData", diff=False, refuse=data_refusals,
   cases=backward_cases(conv2d_cases, conv2d, data_arguments))(data_gradient(conv2d))
op("conv2dBwdWeight", diff=False, refuse=weight_refusals,
   cases=backward_cases(conv2d_cases, conv2d, weight_arguments))(weight_gradients(conv2d))


def transposed_cases(g):
    c, o, c2, o2 = odd(g, 2, (5, 17)), odd(g, 1, (3, 7)), odd(g, 1, (17, 40)), odd(g, 2, (3, 9))
    return [(g.f(1, c, odd(g, 2, (5, 11)), odd(g, 2, (9, 19))), kernel(g, c, o, 3, 3), g.f(o), 2, 1),
            (g.f(2, c2, odd(g, 1, (3, 7)), odd(g, 2, (5, 9))), kernel(g, c2, o2, 2, 1), g.f(o2), 1, 0),
            (g.f(1, 2, 1, odd(g, 2, (65, 100))), kernel(g, 2, 2, 2, 2), None, 3, 0)]


@op("convTranspose2d", cases=transposed_cases,
    refuse=lambda g: [(g.f(1, 2, 1, 1), g.f(1, 2, 1, 1), None, 1, 0), (g.f(1, 1, 1, 1), g.f(1, 1, 2, 2), None, 1, 1)])
def conv_transpose2d(x, weight, bias, stride, padding):
    return F.conv_transpose2d(x, weight, bias, stride, padding)


op("convTranspose2dBwdData", diff=False, refuse=data_refusals,
   cases=backward_cases(transposed_cases, conv_transpose2d, data_arguments))(data_gradient(conv_transpose2d))
op("convTranspose2dBwdWeight", diff=False, refuse=weight_refusals,
   cases=backward_cases(transposed_cases, conv_transpose2d, weight_arguments))(weight_gradients(conv_transpose2d))


# Pooling and upsampling. The padding is explicit because torch pools refuse more than half a window of it.

def pool_cases(g):
    ties = g.of(g.i(1, 1, odd(g, 3, (9, 19)), odd(g, 3, (9, 19)), hi=2).t, grad=True)
    return [(g.f(2, odd(g, 2, (3, 5)), odd(g, 2, (9, 19)), odd(g, 3, (17, 40))), 2, 2, 0),
            (g.f(1, 2, odd(g, 3, (17, 35)), odd(g, 3, (9, 35)), lo=-3, hi=-1), 3, 2, 1),
            (ties, 2, 1, 0),
            (g.f(1, 1, 1, odd(g, 3, (257, 300))), 3, 2, 2)]


def pool_refusals(g):
    return [(g.f(1, 1, 2, 2), 3, 1, 0), (g.f(1, 1, 2, 2), 2, 1, 2)]


@op("avgPool2d", cases=pool_cases, refuse=pool_refusals)
def avg_pool(x, k, stride, padding):
    total, count = (F.avg_pool2d(F.pad(t, [padding] * 4), k, stride) for t in (x, torch.ones_like(x)))
    return total / count


@op("avgPool2dBwd", diff=False, refuse=lambda g: [(g.f(1, 1, 2, 2), g.f(1, 1, 2, 2), 2, 2, 0)],
    cases=backward_cases(pool_cases, avg_pool, lambda dy, out, x, *rest: (x, dy, *rest)))
def avg_pool_bwd(x, dy, *window):
    return grad(lambda t: avg_pool(t, *window), dy, x)


@op("maxPool2d", cases=pool_cases, refuse=pool_refusals, diff=("out",))
def max_pool(x, k, stride, padding):
    out, at = F.max_pool2d(F.pad(x, [padding] * 4, value=-math.inf), k, stride, return_indices=True)
    offsets = F.pad(torch.arange(x.numel()).reshape(x.shape), [padding] * 4, value=-1)
    return dict(out=out, indices=offsets.flatten(2).gather(2, at.flatten(2)).reshape(at.shape))


def max_pool_bwd_cases(g):
    pooled = [(x, max_pool(x.t, *window)["indices"], window) for x, *window in pool_cases(g)]
    return [(x, g.of(at, "i32"), like(g, at), *window) for x, at, window in pooled]


@op("maxPool2dBwd", diff=False, cases=max_pool_bwd_cases,
    refuse=lambda g: [(g.f(1, 1, 2, 2), g.of([[[[4]]]], "i32"), g.f(1, 1, 1, 1), 2, 2, 0),
                      (g.f(1, 1, 2, 2), g.of([[[[0]]]], "i32"), g.f(1, 1, 1, 2), 2, 2, 0)])
def max_pool_bwd(x, indices, dy, *window):
    return grad(lambda t: max_pool(t, *window)["out"], dy, x)


def upsample_cases(g):
    return [(g.f(1, odd(g, 2, (3, 5)), odd(g, 1, (5, 9)), odd(g, 2, (9, 19))), 2, False),
            (g.f(g.n(1, (2, 2)), g.n(1, (2, 3)), odd(g, 2, (5, 9)), odd(g, 3, (9, 19))), 2, True),
            (g.f(1, 1, 1, odd(g, 2, (33, 90))), 3, True),
            (g.f(2, 1, odd(g, 1, (3, 7)), odd(g, 1, (9, 19))), g.n(3, (5, 7)), False)]


@op("upsample", cases=defaults_first(upsample_cases, 1), refuse=lambda g: [(g.f(1, 1, 2, 2), 0), (g.f(2, 2), 2)])
def upsample(x, scale, bilinear=False):
    if bilinear:
        return F.interpolate(x, scale_factor=scale, mode="bilinear", align_corners=False)
    return F.interpolate(x, scale_factor=scale, mode="nearest-exact")


@op("upsampleBwd", diff=False, refuse=lambda g: [(g.f(1, 1, 1, 2), g.f(1, 1, 2, 2), 2, False)],
    cases=backward_cases(upsample_cases, upsample, lambda dy, out, x, *rest: (x, dy, *rest)))
def upsample_bwd(x, dy, scale, bilinear):
    return grad(lambda t: upsample(t, scale, bilinear), dy, x)


# Losses. The gradient of a mean is small, hence the tighter tolerance and the modest element counts.

def cross_entropy_cases(g):
    r, c, t, c2, c3 = odd(g, 3, (9, 33)), odd(g, 4, (33, 130)), odd(g, 2, (5, 17)), odd(g, 3, (9, 33)), odd(g, 4, LONG)
    extreme = edited(g, shifted(g, g.f(5, c3, scale=3), 90), (..., 0), -math.inf)
    return [(g.f(r, c, scale=2), edited(g, g.i(r, hi=c), 1, -100)),
            (g.f(2, t, c2, scale=2), edited(g, g.i(2, t, lo=1, hi=c2, dtype="i64"), (0, 0), 0), 0, 0.1),
            (extreme, g.i(5, lo=1, hi=c3)),
            (g.f(2, c2), g.of([-1, -1], "i32"), -1, 0.2)]


@op("crossEntropy", cases=cross_entropy_cases, tol=2e-5,
    refuse=lambda g: [(g.f(2, 3), g.of([0, 3], "i32")), (g.f(2, 3), g.of([0, 1, 2], "i32"))])
def cross_entropy(logits, labels, ignore_index=-100, smoothing=0.0):
    total = F.cross_entropy(logits.reshape(-1, logits.shape[-1]), labels.flatten(), reduction="sum",
                            ignore_index=ignore_index, label_smoothing=smoothing)
    return (total / (labels != ignore_index).sum().clamp(min=1)).reshape(1)


def loss_shapes(g):
    return [(odd(g, 2, (3, 9)), odd(g, 3, (9, 40))), (1, 1, odd(g, 4, LONG)), (1,)]


def regression_cases(g):
    (a, b), *rest = [(g.f(*shape, scale=3), g.f(*shape)) for shape in loss_shapes(g)]
    return [(a, edited(g, b, 0, a.t[0])), *rest]  # the first row is matched exactly


def loss_refusals(g):
    return [(g.f(3, 1), g.f(3, lo=0, hi=1))]


@op("mseLoss", cases=regression_cases, refuse=loss_refusals, tol=2e-5)
def mse_loss(prediction, target):
    return F.mse_loss(prediction, target).reshape(1)


@op("l1Loss", cases=regression_cases, refuse=loss_refusals, tol=2e-5)
def l1_loss(prediction, target):
    return F.l1_loss(prediction, target).reshape(1)


@op("bceWithLogits", refuse=loss_refusals, tol=2e-5,
    cases=lambda g: [(g.f(*shape, scale=3), g.f(*shape, lo=0, hi=1)) for shape in loss_shapes(g)] +
    [(g.of([-200, -30, 0, 30, 200, 200], grad=True), g.of([1, 0, 1, 1, 0, 1]))])
def bce_with_logits(logits, target):
    return F.binary_cross_entropy_with_logits(logits, target).reshape(1)
