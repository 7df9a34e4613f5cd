"""RNN, GRU and LSTM steps and scans. Contract: docs/reference/ops/recurrent.md."""
import torch
import torch.nn.functional as F

from caselib import op

RNN, GRU, LSTM = 1, 3, 4  # Gates per hidden unit.


def pullback(forward, inputs, seed, names):
    """The gradients of sum(forward(*inputs) * seed), under `names`."""
    inputs = [t.detach().requires_grad_() for t in inputs]
    return dict(zip(names, torch.autograd.grad(forward(*inputs), inputs, seed)))


def rnn_step(gi, gh, h):
    return ((gi + gh).tanh(),)


def gru_step(gi, gh, h):
    (ir, iz, i_n), (hr, hz, hn) = gi.chunk(3, 1), gh.chunk(3, 1)
    r, z = (ir + hr).sigmoid(), (iz + hz).sigmoid()
    return ((1 - z) * (i_n + r * hn).tanh() + z * h,)


def lstm_step(gi, gh, h, c):
    i, f, cell, o = (gi + gh).chunk(4, 1)
    c = f.sigmoid() * c + i.sigmoid() * cell.tanh()
    return o.sigmoid() * c.tanh(), c


def weight(g, gates, size):
    """A recurrent weight that does not amplify rounding. A wide one is sparse and frozen, to keep the file small."""
    if size <= 256:
        return g.f(gates * size, size, scale=0.7 * size ** -0.5)
    draw = g.i(gates * size, size, hi=size // 8).t
    return g.of(((draw == 0).double() - (draw == 1).double()) / 8)


def state(g, batch, size):
    return g.f(batch, size, lo=-1, hi=1)


def saturated(g, *shape):
    """Gate inputs of which about half lie far beyond the range of a float32 exp."""
    gates = g.f(*shape).t
    return g.of(gates + 200 * gates.sign() * g.i(*shape, hi=2).t, grad=True)


# Single steps

def step_rows(gates_i, batch, offset, stride):
    return gates_i[offset::stride][:batch]


def steps(g, gates, widest):
    """(gatesI, B, H, (timeOffset, batchStride)): plain, batch-major, time-major, and saturated with a batch of one."""
    def layout(batch, size, length, where, fill=None):
        shape = batch * length, gates * size
        return (fill(g, *shape) if fill else g.f(*shape)), batch, size, where

    batch = g.n(2, (5, 9))
    return [layout(g.n(3, (17, 37)), g.n(4, (33, 70)), 1, (0, 1)),
            layout(g.n(3, (5, 9)), g.n(2, (17, 40)), 4, (3, 4)),
            layout(batch, g.n(3, (9, 19)), 3, (batch, 1)),
            layout(1, g.n(5, widest), 1, (0, 1), saturated)]


def unless_default(where):
    return () if where == (0, 1) else where


def gru_pointwise_cases(g, backward=False):
    return [(gi, g.f(b, 3 * h), state(g, b, h), *([g.f(b, h)] if backward else []), h, *unless_default(where))
            for gi, b, h, where in steps(g, GRU, (1025, 1100))]


@op("gruCellPointwise", cases=gru_pointwise_cases,
    refuse=lambda g: [(g.f(2, 6), g.f(2, 6), g.f(2, 2), 3), (g.f(4, 6), g.f(2, 6), g.f(2, 2), 2, 2, 2)])
def gru_pointwise(gates_i, gates_h, hidden, size, offset=0, stride=1):
    return gru_step(step_rows(gates_i, len(hidden), offset, stride), gates_h, hidden)[0]


@op("gruCellPointwiseBwd", cases=lambda g: gru_pointwise_cases(g, backward=True), diff=False,
    refuse=lambda g: [(g.f(2, 6), g.f(2, 6), g.f(2, 2), g.f(2, 3), 2),
                      (g.f(2, 6), g.f(2, 6), g.f(2, 2), g.f(2, 2), 2, 1)])
def gru_pointwise_bwd(gates_i, gates_h, hidden, grad, *rest):
    return pullback(lambda *a: gru_pointwise(*a, *rest), [gates_i, gates_h, hidden], grad,
                    ("dGatesI", "dGatesH", "dHidden"))


@op("gruCellLinear",
    cases=lambda g: [(gi, state(g, b, h), weight(g, GRU, h), h, *where, *([g.f(3 * h)] if i % 2 else []))
                     for i, (gi, b, h, where) in enumerate(steps(g, GRU, (343, 380)))],
    refuse=lambda g: [(g.f(2, 6), g.f(2, 2), g.f(2, 6), 2, 0, 1), (g.f(2, 6), g.f(2, 2), g.f(6, 2), 2, 0, 1, g.f(2))])
def gru_linear(gates_i, hidden, weight_hh, size, offset, stride, bias=None):
    return gru_pointwise(gates_i, F.linear(hidden, weight_hh, bias), hidden, size, offset, stride)


def rnn_pointwise_cases(g):
    plain, deep, row = (g.n(3, (17, 37)), g.n(4, (33, 70))), (2, 3, g.n(2, (9, 40))), (1, g.n(5, (1025, 1100)))
    return [(g.f(*plain), g.f(*plain)), (g.f(*deep), g.f(*deep)), (saturated(g, *row), g.f(*row))]


@op("rnnCellPointwise", cases=rnn_pointwise_cases, refuse=lambda g: [(g.f(2, 3), g.f(1, 3))])
def rnn_pointwise(gates_i, gates_h):
    return rnn_step(gates_i, gates_h, None)[0]


@op("rnnCellPointwiseBwd", diff=False,
    cases=lambda g: [(gi, g.f(b, h), g.f(b, h), h, *unless_default(where))
                     for gi, b, h, where in steps(g, RNN, (1025, 1100))],
    refuse=lambda g: [(g.f(2, 3), g.f(2, 3), g.f(2, 3), 2), (g.f(4, 3), g.f(2, 3), g.f(2, 3), 3, 1, 3)])
def rnn_pointwise_bwd(gates_i, gates_h, grad, size, offset=0, stride=1):
    return pullback(lambda gi, gh: rnn_pointwise(step_rows(gi, len(gh), offset, stride), gh), [gates_i, gates_h], grad,
                    ("dGatesI", "dGatesH"))


@op("rnnCellLinear",
    cases=lambda g: [(gi, state(g, b, h), weight(g, RNN, h), *((*where, g.f(h)) if i % 2 else unless_default(where)))
                     for i, (gi, b, h, where) in enumerate(steps(g, RNN, (257, 300)))],
    refuse=lambda g: [(g.f(2, 3), g.f(2, 3), g.f(3, 2)), (g.f(2, 3), g.f(2, 3), g.f(3, 3), -1)])
def rnn_linear(gates_i, hidden, weight_hh, offset=0, stride=1, bias=None):
    return rnn_pointwise(step_rows(gates_i, len(hidden), offset, stride), F.linear(hidden, weight_hh, bias))


# Scans

def scan(step, gates_i, weight_hh, size, length, batch, bias, initial, probe=None, mask=None):
    """`probe` [B*S, G*H] is added to the hidden projections, so that its gradient is theirs."""
    now = [gates_i.new_zeros(batch, size) if s is None else s for s in initial]
    history = [now]
    taken = torch.ones(batch, length, 1, dtype=torch.bool) if mask is None else mask.bool()[..., None]
    for t in range(length):
        gates_h = F.linear(now[0], weight_hh, bias)
        if probe is not None:
            gates_h = gates_h + probe.view(batch, length, -1)[:, t]
        after = step(gates_i.reshape(batch, length, -1)[:, t], gates_h, *now)
        now = [new.where(taken[:, t], old) for new, old in zip(after, now)]
        history.append(now)
    tracks = [torch.stack(track, 1) for track in zip(*history)]
    result = dict(out=tracks[0][:, 1:].where(taken, 0))
    for name, track in zip("hc", tracks):
        result |= {f"{name}Prev": track[:, :-1], f"{name}Final": track[:, -1]}
    return result


def scan_cases(g, gates, widest):
    """Defaults; bias and initial state; rank-3 saturated gates and a partial state; one wide row; a single step."""
    def sequence(batch, length, size, gates_i=None):
        return gates_i or g.f(batch * length, gates * size), weight(g, gates, size), size, length, batch

    def with_state(batch, length, size):
        states = [state(g, batch, size) for _ in range(2 if gates == LSTM else 1)]
        return *sequence(batch, length, size), g.f(gates * size, scale=0.5), *states

    batch, length, size = g.n(2, (3, 5)), g.n(3, (5, 9)), g.n(2, (9, 19))
    partial = (None, None) if gates == LSTM else (None,)
    return [sequence(g.n(2, (2, 3)), g.n(4, (65, 99)), g.n(3, (9, 19))),
            with_state(g.n(3, (5, 9)), g.n(3, (5, 9)), g.n(4, (33, 70))),
            (*sequence(batch, length, size, saturated(g, batch, length, gates * size)),
             *partial, state(g, batch, size)),
            with_state(1, g.n(2, (3, 4)), g.n(1, widest)),
            with_state(g.n(2, (65, 80)), 1, g.n(3, (9, 13)))]


def masked_cases(g, gates, widest):
    """Steps that are skipped at random, in a batch of several, one wide row and a single step."""
    cases = scan_cases(g, gates, widest)
    return [(*args, g.i(args[4], args[3], hi=2, dtype="bool")) for args in (cases[1], cases[3], cases[4])]


def scan_refusals(g, gates):
    """A row count that is not batch * seqLen, a last initial state of the wrong shape, and two wrong masks."""
    partial = (None, None) if gates == LSTM else (None,)
    return [(g.f(5, gates * 2), g.f(gates * 2, 2), 2, 3, 2),
            (g.f(6, gates * 2), g.f(gates * 2, 2), 2, 3, 2, *partial, g.f(3, 2)),
            *[(g.f(6, gates * 2), g.f(gates * 2, 2), 2, 3, 2, *partial, None, mask)
              for mask in (g.i(3, 2, hi=2, dtype="bool"), g.i(2, 3, hi=2))]]


@op("rnnScan", cases=lambda g: scan_cases(g, RNN, (1025, 1040)), refuse=lambda g: scan_refusals(g, RNN),
    diff=("out", "hFinal"))
def rnn_scan(gates_i, weight_hh, size, length, batch, bias=None, h0=None, mask=None):
    return scan(rnn_step, gates_i, weight_hh, size, length, batch, bias, [h0], mask=mask)


@op("gruScan", cases=lambda g: scan_cases(g, GRU, (1025, 1040)), refuse=lambda g: scan_refusals(g, GRU),
    diff=("out", "hFinal"))
def gru_scan(gates_i, weight_hh, size, length, batch, bias=None, h0=None, mask=None):
    return scan(gru_step, gates_i, weight_hh, size, length, batch, bias, [h0], mask=mask)


@op("lstmScan", cases=lambda g: scan_cases(g, LSTM, (257, 300)), refuse=lambda g: scan_refusals(g, LSTM),
    diff=("out", "hFinal", "cFinal"))
def lstm_scan(gates_i, weight_hh, size, length, batch, bias=None, h0=None, c0=None, mask=None):
    return scan(lstm_step, gates_i, weight_hh, size, length, batch, bias, [h0, c0], mask=mask)


def scan_bwd_cases(g, gates, forward):
    cases = []
    for i, args in enumerate(scan_cases(g, gates, (343, 380))):
        h_prev = forward(*(getattr(a, "t", a) for a in args))["hPrev"]
        if i == 1:
            h_prev = h_prev.flatten(0, 1)
        cases.append((g.f(*h_prev.shape), args[0], g.of(h_prev), *args[1:6]))
    return cases


def scan_bwd_refusals(g, gates):
    return [(g.f(2, 2, 4), g.f(6, gates * 4), g.f(2, 3, 4), g.f(gates * 4, 4), 4, 3, 2),
            (g.f(2, 3, 4), g.f(6, gates * 4), g.f(2, 3, 4), g.f(gates * 4, 3), 4, 3, 2)]


def scan_bwd(step, grad, gates_i, h_prev, weight_hh, size, length, batch, bias=None):
    def forward(gi, probe, h0):
        return scan(step, gi, weight_hh, size, length, batch, bias, [h0], probe)["out"]

    inputs = [gates_i, gates_i.new_zeros(batch * length, len(weight_hh)), h_prev.reshape(batch, length, size)[:, 0]]
    return pullback(forward, inputs, grad.reshape(batch, length, size), ("dGatesI", "dGatesH", "dH0"))


@op("rnnScanBwd", cases=lambda g: scan_bwd_cases(g, RNN, rnn_scan), refuse=lambda g: scan_bwd_refusals(g, RNN),
    diff=False)
def rnn_scan_bwd(*args):
    return scan_bwd(rnn_step, *args)


@op("gruScanBwd", cases=lambda g: scan_bwd_cases(g, GRU, gru_scan), refuse=lambda g: scan_bwd_refusals(g, GRU),
    diff=False)
def gru_scan_bwd(*args):
    return scan_bwd(gru_step, *args)


# The states before each step carry a gradient too, which takes another way through the product.
for name, gates, forward in [("rnnScan", RNN, rnn_scan), ("gruScan", GRU, gru_scan), ("lstmScan", LSTM, lstm_scan)]:
    op(name + ", earlier states", cases=lambda g, gates=gates: scan_cases(g, gates, (9, 13))[1::3])(forward)
    op(name + ", masked", cases=lambda g, gates=gates: masked_cases(g, gates, (257, 300)),
       diff=("out", "hFinal", "cFinal"))(forward)
    op(name + ", masked earlier states", cases=lambda g, gates=gates: masked_cases(g, gates, (9, 13))[:1])(forward)
