"""Mamba-3 state-space operators. The contract is docs/reference/ops/ssm.md."""
import math

import torch
import torch.nn.functional as F

from caselib import op, M

SISO = ["c", "b", "x", "z", "adt", "dt", "trap", "angle", "cBias", "bBias", "d"]
MIMO = SISO + ["mimoX", "mimoZ", "mimoO", "normWeight"]
PARTS = ["z", "x", "bh", "ch", "dt", "adt", "trap", "angle"]


def gradients(forward, operands, seeds):
    """Autograd of `forward`: None for an absent operand, zeros for an unused one."""
    leaves = [None if t is None else t.detach().requires_grad_() for t in operands]
    outs = forward(*leaves)
    loss = sum((o * s).sum() for o, s in zip(outs, seeds) if s is not None)
    found = iter(torch.autograd.grad(loss, [t for t in leaves if t is not None], materialize_grads=True))
    return [None if t is None else next(found) for t in leaves]


def present(names, values):
    return {name: value for name, value in zip(names, values) if value is not None}


def with_seed(g, cases, like=0):
    """Puts a dOut shaped as argument `like` in front of each case."""
    return [(g.f(*args[like].t.shape), *args) for args in cases]


# Step size and decay

def heavy(x):
    return torch.where(x >= 0, 1 + x, 1 / (1 - x.clamp(max=0)))


def step_size(x, dt_min, dt_max):
    return F.softplus(x, threshold=40).clamp(dt_min, dt_max)


def log_decay(dd_a, dt, a_floor):
    return -heavy(dd_a).clamp(min=a_floor) * dt


def off_kinks(t, kinks):
    for kink in kinks:
        t = torch.where((t - kink).abs() < 0.02, t + 0.05, t)
    return t


def raw_dt(g, shape, dt_min, dt_max, lo=-9.0, hi=2.0):
    kinks = [math.log(math.expm1(v)) for v in (dt_min, dt_max) if 0 < v < math.inf]
    return g.of(off_kinks(g.f(*shape, lo=lo, hi=hi).t, kinks), grad=True)


def raw_a(g, shape, a_floor):
    kink = a_floor - 1 if a_floor >= 1 else 1 - 1 / a_floor
    return g.of(off_kinks(g.f(*shape, scale=2.0).t, [kink]), grad=True)


def rows(g):
    return g.n(4, (9, 40)), g.n(3, (9, 70))


def cube(g):
    return 2, g.n(3, (3, 5)), g.n(2, (129, 300))


def extremes(g):
    return g.of([-200.0, -30.0, -1.0, 0.0, 1.0, 30.0, 200.0], grad=True)


op("heavyTailActivation",
   cases=lambda g: [(g.f(*rows(g), scale=2.0),), (g.f(g.n(5, (1025, 1500))),), (extremes(g),)],
   refuse=lambda g: [(g.i(3, hi=4),)])(heavy)


def dt_cases(g):
    return [(raw_dt(g, rows(g), 0.001, 0.1), 0.001, 0.1), (raw_dt(g, cube(g), 0.25, 1.5, lo=-3.0, hi=3.0), 0.25, 1.5),
            (extremes(g), 0.0, math.inf)]


def adt_cases(g):
    a, b = rows(g), cube(g)
    return [(raw_a(g, a, 1e-4), g.f(*a, lo=0.01, hi=1.0), 1e-4), (raw_a(g, b, 0.6), g.f(*b, lo=0.01, hi=1.0), 0.6),
            (extremes(g), g.f(7, lo=0.01, hi=0.1), 0.02)]


def dt_adt_cases(g):
    a, b = rows(g), cube(g)
    return [(raw_dt(g, a, 0.001, 0.1), raw_a(g, a, 1e-4), 0.001, 0.1, 1e-4),
            (raw_dt(g, b, 0.25, 1.5, lo=-3.0, hi=3.0), raw_a(g, b, 1.5), 0.25, 1.5, 1.5),
            (extremes(g), g.f(7), 0.0, math.inf, 0.0)]


op("empyrealmDt", cases=dt_cases, refuse=lambda g: [(g.f(2, 3), 0.5, 0.1)])(step_size)
op("empyrealmAdt", cases=adt_cases, refuse=lambda g: [(g.f(2, 3), g.f(3), 1e-4)])(log_decay)


@op("empyrealmDtAdt", cases=dt_adt_cases,
    refuse=lambda g: [(g.f(2, 3), g.f(3, 2), 0.001, 0.1, 1e-4), (g.f(2, 3), g.f(2, 3), 0.5, 0.1, 1e-4)])
def dt_adt(dt_raw, dd_a, dt_min, dt_max, a_floor):
    dt = step_size(dt_raw, dt_min, dt_max)
    return dict(dt=dt, adt=log_decay(dd_a, dt, a_floor))


@op("empyrealmDtBwd", diff=False, cases=lambda g: with_seed(g, dt_cases(g)),
    refuse=lambda g: [(g.f(2, 2), g.f(2, 3), 0.001, 0.1)])
def dt_bwd(d_out, x, dt_min, dt_max):
    return gradients(lambda x: [step_size(x, dt_min, dt_max)], [x], [d_out])[0]


@op("empyrealmAdtBwd", diff=False, cases=lambda g: with_seed(g, adt_cases(g)),
    refuse=lambda g: [(g.f(2, 2), g.f(2, 3), g.f(2, 3), 1e-4)])
def adt_bwd(d_out, dd_a, dt, a_floor):
    return present(["dDdA", "dDt"], gradients(lambda a, t: [log_decay(a, t, a_floor)], [dd_a, dt], [d_out]))


# Preprocess

def preprocess(projected, dt_bias, config):
    o = dict(nGroups=1, mimoRank=1, eps=1e-5, dtMin=0.001, dtMax=0.1, aFloor=1e-4) | config
    heads, n = dt_bias.numel(), o["dState"]
    widths = [o["dInner"]] * 2 + [o["mimoRank"] * o["nGroups"] * n] * 2 + [heads] * 3
    angles = projected.shape[-1] - sum(widths)
    z, x, b, c, dt_raw, dd_a, trap, angle = projected.split(widths + [angles], -1)
    bh, ch = (F.rms_norm(t.unflatten(-1, (-1, n)), (n,), eps=o["eps"]).flatten(-2) for t in (b, c))
    dt = step_size(dt_raw + dt_bias.flatten(), o["dtMin"], o["dtMax"])
    return present(PARTS, [z, x, bh, ch, dt, log_decay(dd_a, dt, o["aFloor"]), trap, angle if angles else None])


def preprocess_bwd(projected, dt_bias, *rest):
    *seeds, config = rest
    return present(["dProjected", "dDtBias"],
                   gradients(lambda p, b: list(preprocess(p, b, config).values()), [projected, dt_bias], seeds))


def preprocess_args(g, lead, bias_shape, angles, config, bc_scale=1.0):
    o = dict(nGroups=1, mimoRank=1, dtMin=0.001, dtMax=0.1, aFloor=1e-4) | config
    heads, bias = bias_shape[-1], g.f(*bias_shape)
    lo = -9.0 if o["dtMax"] == 0.1 else -3.0
    columns = [g.f(*lead, 2 * o["dInner"]).t,
               g.f(*lead, 2 * o["mimoRank"] * o["nGroups"] * o["dState"], scale=bc_scale).t,
               raw_dt(g, (*lead, heads), o["dtMin"], o["dtMax"], lo=lo, hi=lo + 8).t - bias.t.flatten(),
               raw_a(g, (*lead, heads), o["aFloor"]).t, g.f(*lead, heads + angles).t]
    return g.of(torch.cat(columns, -1), grad=True), bias, config


def preprocess_cases(g):
    heads, angles = g.n(4, (5, 9)) * g.n(1, (2, 2)), g.n(1, (2, 4))
    full = dict(dInner=heads * g.n(1, (3, 7)), dState=g.n(3, (9, 37)), nHeads=heads, numRopeAngles=angles, nGroups=2,
                mimoRank=g.n(2, (3, 3)), eps=0.01, dtMin=0.2, dtMax=1.5, aFloor=0.6)
    return [
        preprocess_args(g, [g.n(3, (9, 19))], [g.n(2, (3, 7))], g.n(2, (3, 9)),
                        dict(dInner=g.n(4, (65, 140)), dState=g.n(4, (19, 70)))),
        preprocess_args(g, [2, g.n(2, (3, 7))], [1, heads], angles, full, bc_scale=0.2),
        preprocess_args(g, [g.n(1, (2, 3))], [g.n(1, (257, 300))], 0,
                        dict(dInner=g.n(2, (1025, 1100)), dState=g.n(3, (257, 300)), dtMin=0.0, dtMax=math.inf),
                        bc_scale=0.004)]


def preprocess_bwd_cases(g):
    cases = []
    for index, (projected, bias, config) in enumerate(preprocess_cases(g)):
        outs = preprocess(projected.t, bias.t, config)
        absent = ("z", "ch", "dt") if index == 1 else ()
        seeds = [g.f(*outs[part].shape) if part in outs and part not in absent else None for part in PARTS]
        cases.append((projected, bias, *seeds, config))
    return cases


def preprocess_refuse(g):
    return [(g.f(2, 10), g.f(1), dict(dInner=2, dState=2)),
            (g.f(2, 12), g.f(1), dict(dInner=2, dState=2, numRopeAngles=2))]


def preprocess_bwd_refuse(g):
    return [(g.f(2, 12), g.f(1), *(g.f(2, w) for w in (2, 2, 3, 2, 1, 1, 1, 1)), dict(dInner=2, dState=2))]


# Scans

def switched(config, z, d, norm_weight):
    """The three optional operands, None where the config turns one off."""
    flags = config or {}
    return [t if flags.get(flag, True) else None for flag, t in (("hasZ", z), ("hasD", d), ("hasOutNorm", norm_weight))]


def per_head(t, bias):
    """[..., R*G, N] plus [H, R, N] gives [..., H, R, N]."""
    heads, rank, _ = bias.shape
    t = t.unflatten(-2, (rank, -1)).transpose(-2, -3)
    return t.repeat_interleave(heads // t.shape[-3], -3) + bias


def rotate(t, theta):
    """Turns the leading pairs of t [..., H, R, N] by theta [..., H, A]."""
    if theta is None:
        return t
    width = 2 * theta.shape[-1]
    even, odd, cos, sin = t[..., 0:width:2], t[..., 1:width:2], theta.cos().unsqueeze(-2), theta.sin().unsqueeze(-2)
    turned = torch.stack([even * cos - odd * sin, even * sin + odd * cos], -1).flatten(-2)
    return torch.cat([turned, t[..., width:]], -1)


def read_out(state, q, v, z, d, mimo_z, mimo_o, norm_weight):
    y = q @ state.mT
    if d is not None:
        y = y + d[:, None, None] * v
    if norm_weight is not None:
        y = F.rms_norm(y, y.shape[-1:], eps=1e-5) * norm_weight.unsqueeze(-2)
    if z is not None:
        y = y * F.silu(z.unsqueeze(-2) * mimo_z)
    return (y * mimo_o).sum(-2)


def mimo(c, b, x, z, adt, dt, trap, angle, c_bias, b_bias, d, mimo_x, mimo_z, mimo_o, norm_weight=None, config=None):
    z, d, norm_weight = switched(config, z, d, norm_weight)
    theta = None if angle is None else (angle.unsqueeze(-2) * dt.unsqueeze(-1)).cumsum(1)
    q, k, v = rotate(per_head(c, c_bias), theta), rotate(per_head(b, b_bias), theta), x.unsqueeze(-2) * mimo_x
    alpha, dt, lam = (t[..., None, None] for t in (adt.exp(), dt, trap.sigmoid()))
    now = v.mT @ k
    before = torch.cat([torch.zeros_like(now[:, :1]), now[:, :-1]], 1)
    states = [0]
    for decay, inflow in zip(alpha.unbind(1), (dt * ((1 - lam) * alpha * before + lam * now)).unbind(1)):
        states.append(decay * states[-1] + inflow)
    return read_out(torch.stack(states[1:], 1), q, v, z, d, mimo_z, mimo_o, norm_weight)


def mimo_step(c, b, x, z, adt, dt, trap, angle, c_bias, b_bias, d, mimo_x, mimo_z, mimo_o, norm_weight,
              ssm_state, angle_state, k_state, v_state, config=None):
    z, d, norm_weight = switched(config, z, d, norm_weight)
    if angle is not None:
        theta = angle_state + angle * dt.mT
        angle_state.copy_(theta - 2 * math.pi * (theta / (2 * math.pi)).round())
    q, k = rotate(per_head(c[:, 0], c_bias), angle_state), rotate(per_head(b[:, 0], b_bias), angle_state)
    v = x[:, 0].unsqueeze(-2) * mimo_x
    alpha, dt, lam = (t[:, 0, :, None, None] for t in (adt.exp(), dt, trap.sigmoid()))
    ssm_state.copy_(alpha * (ssm_state + (1 - lam) * dt * (v_state.mT @ k_state)) + lam * dt * (v.mT @ k))
    k_state.copy_(k)
    v_state.copy_(v)
    return read_out(ssm_state, q, v, None if z is None else z[:, 0], d, mimo_z, mimo_o, norm_weight).unsqueeze(1)


def rank_one(c, b, x, z, adt, dt, trap, angle, c_bias, b_bias, d):
    ones = torch.ones_like(x[0, 0]).unsqueeze(1)
    return c, b, x, z, adt, dt, trap, angle, c_bias.unsqueeze(1), b_bias.unsqueeze(1), d, ones, ones, ones, None


def siso(*args):
    return mimo(*rank_one(*args[:11]), *args[11:])


def siso_step(*args):
    ssm_state, angle_state, k_state, v_state, *config = args[11:]
    return mimo_step(*rank_one(*args[:11]), ssm_state, angle_state, k_state.unsqueeze(2), v_state.unsqueeze(2), *config)


def scan_bwd(forward, names):
    def backward(d_out, *args):
        operands, config = args[:len(names)], args[len(names):]
        return present(["d" + name[0].upper() + name[1:] for name in names],
                       gradients(lambda *leaves: [forward(*leaves, *config)], operands, [d_out]))
    return backward


def operands(g, batch, length, heads, groups, p, n, angles, rank):
    """Named operands of a scan; rank None selects the SISO layout."""
    token, ranked = (batch, length, heads), (heads, rank) if rank else (heads,)
    dt = g.f(*token, lo=0.05, hi=0.9)
    scale = n ** -0.25
    o = dict(c=g.f(batch, length, (rank or 1) * groups, n, scale=scale),
             b=g.f(batch, length, (rank or 1) * groups, n, scale=scale), x=g.f(*token, p), z=g.f(*token, p),
             adt=g.of(-dt.t * g.f(*token, lo=0.02, hi=0.6).t, grad=True), dt=dt, trap=g.f(*token),
             angle=g.f(batch, length, angles, scale=1.5) if angles else None,
             cBias=g.f(*ranked, n, scale=scale), bBias=g.f(*ranked, n, scale=scale), d=g.f(heads))
    if rank:
        o |= dict(mimoX=g.f(*ranked, p), mimoZ=g.f(*ranked, p), mimoO=g.f(*ranked, p),
                  normWeight=g.f(heads, p, lo=0.5, hi=1.5))
    return o


def states(g, o):
    """Non-zero decode states, whose advanced angles keep clear of the wrap at odd multiples of pi."""
    (batch, _, heads, p), bias, angles = o["x"].t.shape, o["bBias"].t.shape, o["angle"].t.shape[-1]
    theta = g.f(batch, heads, angles, lo=-3.0, hi=3.0).t + 2 * math.pi * g.i(batch, heads, angles, lo=-1, hi=2).t
    return dict(ssmState=g.f(batch, heads, p, bias[-1]), angleState=g.of(theta - o["angle"].t * o["dt"].t.mT),
                kState=g.f(batch, *bias), vState=g.f(batch, *bias[:-1], p))


def scan_cases(g, is_mimo, step=False):
    def make(batch, length, heads, groups, p, n, angles, rank):
        if step:
            length, angles = 1, max(angles, 1)
        o = operands(g, batch, length, heads, groups, p, n, angles, rank if is_mimo else None)
        return o | states(g, o) if step else o

    # No config: every operand given is in use. Grouped heads, an odd state size, a partial rotation.
    plain = make(2, g.n(3, (17, 37)), 4, 2, g.n(3, (9, 19)), g.n(5, (4, 10)) | 1, g.n(1, (2, 2)), g.n(2, (3, 3)))

    # Every field spelled out, flags as numbers, the gate and the norm given but off, every pair rotated.
    length, p, angles, rank = g.n(3, (3, 5)), g.n(2, (129, 150)), g.n(2, (65, 75)), g.n(3, (2, 2))
    heads = 1 if g.big and step else 2
    full = make(1, length, heads, heads, p, 2 * angles, angles, rank)
    spelled = dict(batch=1, seqLen=1 if step else length, nHeads=heads, nGroups=0, headDim=p, stateSize=2 * angles,
                   numRopeAngles=angles, mimoRank=rank if is_mimo else 1, hasZ=0, hasD=1, hasOutNorm=0)

    # Resets (a decay that underflows within a few tokens) and saturated trapezoid weights; the skip given but off.
    harsh = make(g.n(1, (2, 3)), g.n(6, (33, 70)), 3, 1, g.n(2, (5, 9)), g.n(4, (9, 17)), g.n(2, (3, 4)),
                 g.n(1, (9, 9)))
    shape = harsh["adt"].t.shape
    harsh["adt"] = g.of(torch.where(g.f(*shape, lo=0.0, hi=1.0).t < 0.2, -20.0, harsh["adt"].t), grad=True)
    harsh["trap"] = g.f(*shape, scale=60.0)
    if is_mimo:
        harsh["normWeight"] = None

    # Every optional operand absent: one token in public, a long sequence when big.
    bare = make(1, g.n(1, (1025, 1100)), 1, 1, g.n(1, (2, 3)), g.n(2, (3, 5)), 0, 2)
    bare |= {name: None for name in ("z", "d", "mimoZ", "normWeight") if name in bare}

    cases = [tuple(plain.values()), (*full.values(), spelled), (*harsh.values(), dict(hasZ=True, hasD=False)),
             (*bare.values(), {})]
    if g.big and not step:
        cases.append(tuple(make(1, g.n(0, (129, 300)), 2, 1, g.n(0, (9, 11)), g.n(0, (9, 11)), 4, 2).values()))
    return cases


def scan_refuse(g, is_mimo, step=False):
    def make(length=1, heads=1, groups=1, angles=1):
        o = operands(g, 1, length, heads, groups, 1, 2, angles, 2 if is_mimo else None)
        return o | states(g, dict(o, angle=g.f(1, 1, angles), dt=g.f(1, 1, heads))) if step else o

    if step:
        return [tuple(make(length=2).values()), tuple((make() | dict(ssmState=g.f(1, 1, 2, 1))).values())]
    return [tuple(make(angles=2).values()), tuple(make(heads=3, groups=2).values()),
            (*make().values(), dict(headDim=5)), (*(make() | dict(z=None)).values(), dict(hasZ=True))]


def scan_bwd_refuse(g, is_mimo):
    return [(g.f(1, 1, 1, 2), *operands(g, 1, 1, 1, 1, 1, 2, 1, 2 if is_mimo else None).values())]


def register_scan(name, forward, step, names):
    is_mimo, first_state = names is MIMO, len(names)
    op(name, cases=lambda g: scan_cases(g, is_mimo), refuse=lambda g: scan_refuse(g, is_mimo))(forward)
    op(name + "Bwd", diff=False, cases=lambda g: with_seed(g, scan_cases(g, is_mimo), like=2),
       refuse=lambda g: scan_bwd_refuse(g, is_mimo))(scan_bwd(forward, names))
    op(name + "Step", diff=False, mutates=range(first_state, first_state + 4),
       cases=lambda g: scan_cases(g, is_mimo, step=True), refuse=lambda g: scan_refuse(g, is_mimo, step=True))(step)


for prefix in ("mamba3", "empyrealm"):
    op(prefix + "Preprocess", cases=preprocess_cases, refuse=preprocess_refuse)(preprocess)
    op(prefix + "PreprocessBwd", diff=False, cases=preprocess_bwd_cases, refuse=preprocess_bwd_refuse)(preprocess_bwd)
    register_scan(prefix + "Siso", siso, siso_step, SISO)
register_scan("mamba3Mimo", mimo, mimo_step, MIMO)
