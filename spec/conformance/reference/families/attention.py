"""Attention with padding, a window and values of another width. Contract: docs/reference/ops/attention.md."""
import math

import torch
import torch.nn.functional as F

from caselib import op


def heads(g, batch, query_heads, key_heads, queries, keys, width, value_width):
    return g.f(batch, query_heads, queries, width), g.f(batch, key_heads, keys, width), \
        g.f(batch, key_heads, keys, value_width)


def padding(g, keys, *lengths):
    return g.of(torch.arange(keys) >= torch.tensor(lengths)[:, None], "bool")


def cases(g):
    sq, sk, long = g.n(2, (25, 70)), g.n(4, (129, 300)), g.n(4, (260, 400))
    d, dv, window = g.n(2, (9, 70)), g.n(3, (65, 80)), g.n(2, (20, 140))
    return [(*heads(g, 3, 2, 1, sq, sk, d, d), dict(keyPadding=padding(g, sk, sk, sk // 2, 0))),
            (*heads(g, 2, 2, 1, sq, sk, d, dv), dict(keyPadding=padding(g, sk, sk - 1, 2), mask=g.f(sq, sk), causal=True)),
            (*heads(g, 2, 1, 1, sq, sk, dv, d), dict(keyPadding=g.f(2, sk), mask=g.of(g.f(sq, sk).t < 0.5, "bool"))),
            (*heads(g, 1, 2, 2, long, long, d, 1), dict(causal=True, window=window)),
            (*heads(g, 1, 2, 1, sq + 1, long + 1, d, d), dict(window=window, mask=g.f(long + 1), scale=0.4)),
            (*heads(g, 1, 1, 1, long + 1, sq, d, dv), dict(window=window)),
            (*heads(g, 1, 2, 1, 1, long, d, dv), dict(causal=True, window=window, keyLength=long - 1)),
            (*heads(g, 1, 2, 1, sq, long, d, d), dict(window=g.n(1, (2, 9)), keyLength=long - 1, dropout=0.0))]


def refusals(g):
    q, k, v = heads(g, 2, 1, 1, 1, 3, 1, 2)
    return [(q, k, g.f(2, 1, 2, 1)), (q, k, g.f(2, 1, 3, 0))] + [(q, k, v, options) for options in [
        dict(window=0), dict(window=1.5), dict(dropout=1.0), dict(dropout=-0.1), dict(dropout=math.nan),
        dict(keyPadding=padding(g, 3, 1)), dict(keyPadding=padding(g, 2, 1, 1)), dict(keyPadding=g.i(2, 3, hi=2))]]


def added(mask, hides):
    """A mask as floats to add. `hides` is the value of a bool mask that hides a key."""
    return mask if mask.is_floating_point() else torch.zeros(mask.shape).masked_fill(mask.bool() == hides, -math.inf)


@op("attention, options", cases=cases, refuse=refusals)
def attention(q, k, v, options):
    sq, sk = q.shape[2], k.shape[2]
    length, window = options.get("keyLength", sk), options.get("window", math.inf)
    lead = torch.arange(sk) - (torch.arange(sq)[:, None] + length - sq)
    hidden = (torch.arange(sk) >= length) | (lead.abs() >= window) | ((lead > 0) & options.get("causal", False))
    mask = q.new_zeros(*q.shape[:3], sk).masked_fill(hidden, -math.inf)
    if "mask" in options:
        mask = mask + added(options["mask"], False)
    if "keyPadding" in options:
        mask = mask + added(options["keyPadding"], True)[:, None, None]
    return F.scaled_dot_product_attention(q, k, v, mask, scale=options.get("scale"), enable_gqa=True)
