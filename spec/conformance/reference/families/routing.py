"""Row compaction, mixture-of-experts routing and vector quantisation. Contract: docs/reference/ops/routing.md."""
import torch
import torch.nn.functional as F

from caselib import op


def pullback(forward, inputs, seed):
    """The gradients of sum(forward(*inputs) * seed)."""
    inputs = [t.detach().requires_grad_() for t in inputs]
    return torch.autograd.grad(forward(*inputs), inputs, seed)


def ints(g, value, dtype="i32"):
    return g.of(value, dtype)


def shuffled(g, n):
    return torch.randperm(n, generator=g.torch)


# Row compaction

def coin_mask(g, rows):
    """Keeps about half of the rows, with gaps between them."""
    mask = g.i(rows, hi=2).t
    mask[:2] = mask[-2:] = torch.tensor([0, 1])
    return mask


def compact_cases(g):
    tall, rows = g.n(7, (1025, 1400)), g.n(5, (257, 300))
    signed = g.f(rows, 1).t.sign() * 0.25 * coin_mask(g, rows)[:, None]
    return [(g.f(tall, g.n(3, (9, 19))), g.of(coin_mask(g, tall))),
            (g.f(rows, 2, g.n(2, (5, 17))), g.of(signed)),
            (g.f(3, g.n(2, (9, 40))), ints(g, [0, 0, 0])),
            (g.f(2, g.n(129, (1025, 1100))), ints(g, [1, 255], "u8"))]


@op("compactRows", cases=compact_cases, diff=("values",),
    refuse=lambda g: [(g.f(4, 3), g.of([1, 0, 1]))])
def compact_rows(x, mask):
    kept = mask.flatten().nonzero().flatten()
    count, spare = len(kept), len(x) - len(kept)
    return dict(values=torch.cat([x[kept], x.new_zeros(spare, *x.shape[1:])]),
                rowMap=F.pad(kept, (0, spare), value=-1), count=torch.tensor([count]),
                dispatchArgs=torch.tensor([-(-count * x[0].numel() // 256), 1, 1]))


def row_plans(g):
    """(shape, compactRows result): two real plans, an empty one, and a hand-made one with a repeated row."""
    def plan(shape, mask):
        result = compact_rows(g.f(*shape).t, mask)
        return shape, {k: g.of(v, "f32" if k == "values" else "i32") for k, v in sorted(result.items())}

    tall, rows = g.n(7, (1025, 1200)), g.n(5, (33, 70))
    shape, by_hand = plan([6, g.n(2, (1025, 1100))], torch.tensor([1, 1, 1, 1, 0, 0]))
    by_hand["rowMap"] = ints(g, [4, 0, 4, 2, 1, 99], "i64")
    return [plan([tall, g.n(3, (9, 15))], coin_mask(g, tall)),
            plan([rows, 2, g.n(2, (9, 70))], coin_mask(g, rows)),
            plan([3, g.n(2, (9, 40))], torch.zeros(3)),
            (shape, by_hand)]


def plan_arguments(plan, with_dispatch):
    return (plan["rowMap"], plan["count"]) + ((plan["dispatchArgs"],) if with_dispatch else ())


@op("compactRowsBwd", diff=False,
    cases=lambda g: [(g.f(*shape), *plan_arguments(plan, i == 1), shape)
                     for i, (shape, plan) in enumerate(row_plans(g))],
    refuse=lambda g: [(g.f(3, 2), ints(g, [0, 3, -1]), ints(g, [2]), [3, 2]),
                      (g.f(3, 2), ints(g, [0, 2, -1]), ints(g, [2]), [3, 4])])
def compact_rows_bwd(grad, row_map, count, *rest):
    kept = row_map[:int(count)]
    return pullback(lambda x: x[kept], [grad.new_zeros(rest[-1])], grad[:len(kept)])[0]


@op("scatterRows",
    cases=lambda g: [(g.f(*shape), g.f(*shape), *((plan,) if i == 1 else plan_arguments(plan, False)))
                     for i, (shape, plan) in enumerate(row_plans(g))],
    refuse=lambda g: [(g.f(3, 2), g.f(3, 2), ints(g, [0, 1, 2]), ints(g, [4])),
                      (g.f(3, 2), g.f(3, 4), ints(g, [0, 2, -1]), ints(g, [2]))])
def scatter_rows(x, source, row_map, count=None):
    if isinstance(row_map, dict):
        row_map, count = row_map["rowMap"], row_map["count"]
    return x.index_add(0, row_map[:int(count)], source[:int(count)])


@op("scatterRowsBwdSource", diff=False,
    cases=lambda g: [(g.f(*shape), *plan_arguments(plan, i == 1)) for i, (shape, plan) in enumerate(row_plans(g))],
    refuse=lambda g: [(g.f(3, 2), ints(g, [0, 2, -1]), ints(g, [3]))])
def scatter_rows_bwd_source(grad, row_map, count, dispatch_args=None):
    zeros = torch.zeros_like(grad)
    return pullback(lambda source: scatter_rows(zeros, source, row_map, count), [zeros], grad)[0]


def scatter_add_cases(g):
    tall, out_rows, rows = g.n(7, (1025, 1300)), g.n(4, (33, 70)), g.n(5, (257, 300))
    return [(g.f(tall, g.n(3, (9, 23))), g.i(tall, hi=out_rows), out_rows),
            (g.f(rows, 2, g.n(2, (5, 19))), ints(g, [1] * rows, "u8"), 3),
            (g.f(2, g.n(1, (1025, 1100))), ints(g, [4, 0], "i64"), 5)]


@op("scatterAddRows", cases=scatter_add_cases,
    refuse=lambda g: [(g.f(3, 2), ints(g, [0, 4, 1]), 4), (g.f(3, 2), ints(g, [0, 1]), 4)])
def scatter_add_rows(source, indices, out_rows):
    return source.new_zeros(out_rows, *source.shape[1:]).index_add(0, indices, source)


# Expert selection

def choices(g, tokens, k, experts, idle=()):
    """[tokens, k] distinct experts per token, none of them in `idle`."""
    pool = torch.tensor([e for e in range(experts) if e not in idle])
    return torch.stack([pool[shuffled(g, len(pool))[:k]] for _ in range(tokens)])


def mask_cases(g):
    experts, many = g.n(4, (9, 40)), g.n(5, (257, 300))
    return [(ints(g, choices(g, g.n(5, (257, 300)), 2, experts)), experts),
            (ints(g, choices(g, 6, g.n(3, (9, 19)), many).reshape(2, 3, -1), "i64"), many),
            (ints(g, [[2, 2], [0, 1]], "u8"), 3),
            (ints(g, [[0]]), 1)]


@op("topKMask", cases=mask_cases, diff=False,
    refuse=lambda g: [(ints(g, [[0, 3]]), 3), (g.of([[0, 1]]), 3)])
def top_k_mask(indices, experts):
    return F.one_hot(indices, experts).amax(-2).double()


def route_cases(g):
    tokens, experts, many = g.n(5, (257, 300)), g.n(4, (9, 40)), g.n(5, (257, 300))
    return [(g.of(g.f(tokens, experts, scale=0.5).t.softmax(-1), grad=True), ints(g, choices(g, tokens, 2, experts))),
            (g.f(2, 3, many, lo=0.05, hi=1), ints(g, choices(g, 6, g.n(3, (9, 37)), many).reshape(2, 3, -1), "i64")),
            (g.of([[0, 1, 0], [0.5, 0.125, 0.375], [0, 0.25, 0.75]], grad=True),
             ints(g, [[0, 2, 0], [1, 0, 1], [2, 1, 0]], "u8")),
            (g.f(3, experts, lo=0.2, hi=1), g.i(3, 1, hi=experts))]


@op("moeRouteWeights", cases=route_cases,
    refuse=lambda g: [(g.f(2, 3, lo=0.1, hi=1), ints(g, [[0, 1], [2, 3]])),
                      (g.f(3, 3, lo=0.1, hi=1), ints(g, [[0, 1], [2, 0]]))])
def route_weights(probs, indices):
    picked = probs.gather(-1, indices)
    total = picked.sum(-1, keepdim=True)
    return torch.where(total > 0, picked / torch.where(total > 0, total, 1), 0)


@op("moeRouteWeightsBwd", diff=False,
    cases=lambda g: [(g.f(*i.t.shape), p, i, g.of(route_weights(p.t, i.t))) for p, i in route_cases(g)],
    refuse=lambda g: [(g.f(1, 3), g.of([[0.25, 0.25, 0.5]]), ints(g, [[0, 1]]), g.of([[0.5, 0.5]]))])
def route_weights_bwd(grad, probs, indices, weights):
    return pullback(lambda p: route_weights(p, indices), [probs], grad)[0]


def bias_cases(g):
    def selection(tokens, k, experts):
        return top_k_mask(choices(g, tokens, k, experts), experts)

    experts, many = g.n(4, (9, 19)), g.n(5, (257, 300))
    return [(g.of(selection(g.n(7, (1025, 1300)), 2, experts)), g.f(experts, scale=0.1), 2, 0.01),
            (g.of(selection(g.n(4, (33, 99)), 3, many)), g.f(1, many), 3, 0.5),
            (ints(g, [[1, 1, 0], [1, 0, 1], [1, 1, 0]], "u8"), g.f(3), 2, 0.25),
            (g.of([[1, 0], [1, 0]]), g.f(2), 1, 0.0)]


@op("moeRoutingBiasUpdate", cases=bias_cases, diff=False, mutates=(1,),
    refuse=lambda g: [(g.of([[1, 0, 0]]), g.f(2), 1, 0.1), (g.of([[1, 1, 1]]), g.f(3), 4, 0.1)])
def routing_bias_update(mask, bias, k, gamma):
    tokens, experts = mask.shape
    bias -= gamma * (mask.sum(0) * experts - tokens * k).sign().to(bias.dtype).view_as(bias)


# Packing and unpacking

def plan_cases(g):
    experts, many = g.n(4, (9, 19)), g.n(6, (257, 300))
    return [(ints(g, choices(g, g.n(5, (1025, 1300)), 2, experts)), experts),
            (ints(g, choices(g, g.n(4, (257, 300)), 3, many, idle=(0, 2, many - 1)), "i64"), many),
            (ints(g, [[1, 1]] * g.n(3, (129, 200)), "u8"), 3),
            (ints(g, [[0]]), 1)]


@op("moeExpertPlan", cases=plan_cases, diff=False,
    refuse=lambda g: [(ints(g, [[0, 3]]), 3), (ints(g, [[-1, 0]]), 3)])
def expert_plan(indices, experts):
    expert, slot = indices.flatten().sort(stable=True)
    counts = expert.bincount(minlength=experts)
    return dict(counts=counts, offsets=F.pad(counts.cumsum(0), (1, 0)), packedToken=slot // indices.shape[1],
                packedExpert=expert, packedSlot=slot, inverse=slot.argsort())


def routes(g):
    """(T, K, D, plan) for a tall top-2, a wide top-3 and a top-1 routing."""
    sizes = [(g.n(5, (257, 300)), 2, g.n(3, (9, 37)), "i32"), (g.n(3, (3, 5)), 3, g.n(4, (1025, 1100)), "i64"),
             (g.n(4, (17, 40)), 1, g.n(1, (65, 140)), "u8")]
    return [(t, k, d, {name: ints(g, v, dtype) for name, v in expert_plan(choices(g, t, k, 5), 5).items()})
            for t, k, d, dtype in sizes]


@op("moeGather", cases=lambda g: [(g.f(t, d), p["packedToken"], p["inverse"]) for t, k, d, p in routes(g)],
    refuse=lambda g: [(g.f(2, 3), ints(g, [0, 2]), ints(g, [0, 1])),
                      (g.f(2, 3), ints(g, [0, 1, 0]), ints(g, [0, 1, 2]))])
def moe_gather(x, packed_token, inverse):
    return x[packed_token]


@op("moeGatherBwd", diff=False, cases=lambda g: [(g.f(t * k, d), p["inverse"], t) for t, k, d, p in routes(g)],
    refuse=lambda g: [(g.f(4, 3), ints(g, [0, 1, 2, 3]), 3), (g.f(2, 3), ints(g, [0, 2]), 2)])
def moe_gather_bwd(grad, inverse, tokens):
    packed_token = inverse.argsort() // (len(grad) // tokens)
    return pullback(lambda x: moe_gather(x, packed_token, inverse), [grad.new_zeros(tokens, grad.shape[1])], grad)[0]


def combine_cases(g):
    return [(g.f(t * k, d), g.f(t, k, lo=0, hi=1), p["inverse"], p["packedSlot"]) for t, k, d, p in routes(g)]


@op("moeCombine", cases=combine_cases,
    refuse=lambda g: [(g.f(2, 3), g.f(2, 2), ints(g, [0, 1]), ints(g, [0, 1])),
                      (g.f(2, 3), g.f(1, 2), ints(g, [0, 2]), ints(g, [0, 1]))])
def moe_combine(packed, gate, inverse, packed_slot):
    return (packed[inverse].view(*gate.shape, -1) * gate[..., None]).sum(1)


@op("moeCombineBwd", diff=False,
    cases=lambda g: [(g.f(*moe_combine(*(m.t for m in args)).shape), *args) for args in combine_cases(g)],
    refuse=lambda g: [(g.f(2, 3), g.f(2, 3), g.f(1, 2), ints(g, [1, 0]), ints(g, [1, 0]))])
def moe_combine_bwd(grad, packed, gate, inverse, packed_slot):
    grads = pullback(lambda p, w: moe_combine(p, w, inverse, packed_slot), [packed, gate], grad)
    return dict(zip(("dPacked", "dRouteGate"), grads))


# Grouped products

def groups(g):
    """(x, weight, bias, offsets): uneven groups, empty groups at both ends and inside, long rows, one group."""
    def problem(counts, outs, ins, dtype="i32"):
        offsets = F.pad(torch.tensor(counts).cumsum(0), (1, 0))
        return (g.f(sum(counts), ins), g.f(len(counts), outs, ins, scale=ins ** -0.5), g.f(len(counts), outs),
                ints(g, offsets, dtype))

    return [problem([g.n(2, (65, 140)), 1, g.n(3, (17, 40))], g.n(4, (65, 99)), g.n(3, (33, 70))),
            problem([0, g.n(3, (1025, 1100)), 0, 0, g.n(2, (3, 9)), 0], g.n(2, (9, 15)), g.n(3, (9, 19)), "i64"),
            problem([g.n(1, (3, 7)), 2], g.n(3, (9, 13)), g.n(5, (1025, 1100)), "u8"),
            problem([1], g.n(1, (257, 300)), g.n(1, (9, 19)))]


def output_grad(g, x, weight):
    return g.f(len(x.t), weight.t.shape[1])


@op("groupedLinearM",
    cases=lambda g: [(x, w, None if i == 2 else b, o) for i, (x, w, b, o) in enumerate(groups(g))],
    refuse=lambda g: [(g.f(3, 2), g.f(2, 4, 2), g.f(2, 3), ints(g, [0, 1, 3])),
                      (g.f(3, 2), g.f(2, 4, 2), g.f(2, 4), ints(g, [0, 1, 4]))])
def grouped_linear(x, weight, bias, offsets):
    parts = x.split(offsets.diff().tolist())
    return torch.cat([F.linear(part, weight[e], None if bias is None else bias[e]) for e, part in enumerate(parts)])


@op("groupedGemmM", cases=lambda g: [(x, w, o) for x, w, b, o in groups(g)],
    refuse=lambda g: [(g.f(3, 2), g.f(3, 4, 2), ints(g, [0, 2, 1, 3])), (g.f(3, 2), g.f(2, 2, 4), ints(g, [0, 1, 3]))])
def grouped_gemm(x, weight, offsets):
    return grouped_linear(x, weight, None, offsets)


def grouped_bwd_cases(g):
    return [(output_grad(g, x, w), x, w, o) for x, w, b, o in groups(g)]


def grouped_bwd_refusals(g):
    return [(g.f(3, 2), g.f(3, 2), g.f(2, 4, 2), ints(g, [0, 1, 3])),
            (g.f(3, 4), g.f(3, 2), g.f(2, 4, 2), ints(g, [0, 1, 2]))]


@op("groupedGemmMBwd", cases=grouped_bwd_cases, refuse=grouped_bwd_refusals, diff=False)
def grouped_gemm_bwd(grad, x, weight, offsets):
    return dict(zip(("dInput", "dWeight"), pullback(lambda *a: grouped_gemm(*a, offsets), [x, weight], grad)))


@op("groupedLinearMBwd", cases=grouped_bwd_cases, refuse=grouped_bwd_refusals, diff=False)
def grouped_linear_bwd(grad, x, weight, offsets):
    grads = pullback(lambda *a: grouped_linear(*a, offsets), [x, weight, x.new_zeros(weight.shape[:2])], grad)
    return dict(zip(("dInput", "dWeight", "dBias"), grads))


@op("groupedLinearMBiasBwd", diff=False,
    cases=lambda g: [(output_grad(g, x, w), o, len(w.t)) for x, w, b, o in groups(g)],
    refuse=lambda g: [(g.f(3, 2), ints(g, [0, 1, 3]), 3), (g.f(3, 2), ints(g, [1, 2, 3]), 2)])
def grouped_linear_bias_bwd(grad, offsets, experts):
    rows, outs = grad.shape
    return grouped_linear_bwd(grad, grad.new_zeros(rows, 1), grad.new_zeros(experts, outs, 1), offsets)["dBias"]


# Vector quantisation

def distances(ze, codebook):
    return (ze[:, None] - codebook).square().sum(-1)


def assign_cases(g):
    def clear_winners(rows, codes, width):
        codebook, ze = g.f(codes, width), g.f(2 * rows + 8, width)
        best = distances(ze.t, codebook.t).topk(2, largest=False).values
        return g.of(ze.t[best[:, 1] > 1.002 * best[:, 0] + 0.01][:rows]), codebook

    width, half = g.n(2, (9, 19)), g.n(2, (130, 150))
    repeated = g.i(half, width, lo=-3, hi=4).t.repeat(2, 1)  # Whole numbers, so that every tie is exact.
    return [clear_winners(g.n(6, (257, 300)), g.n(4, (257, 300)), g.n(3, (9, 37))),
            clear_winners(g.n(3, (5, 9)), g.n(5, (9, 19)), g.n(4, (1025, 1100))),
            (g.of(g.i(g.n(4, (33, 70)), width, lo=-3, hi=4).t), g.of(repeated)),
            (g.f(2, 1), g.f(1, 1))]


@op("vqAssign", cases=assign_cases, diff=False, refuse=lambda g: [(g.f(3, 2), g.f(4, 3))])
def vq_assign(ze, codebook):
    idx = distances(ze, codebook).argmin(1)
    return dict(idx=idx, zq=codebook[idx])


def ema_cases(g):
    def state(rows, codes, width, dtype="i32"):
        """Codes 0, 3, 6 ... get no row and have a size near 0.1; the others have a size of 2 or more."""
        size = g.f(codes, lo=2, hi=5).t
        size[::3] = 0.1
        idx = choices(g, rows, 1, codes, idle=range(0, codes, 3)).flatten()
        return g.f(rows, width), ints(g, idx, dtype), g.of(g.f(codes, width).t * size[:, None]), g.of(size), \
            g.f(codes, width)

    # Code 0 lands exactly on the threshold and lives; code 2 is divided by eps; code 3 is too small to normalise.
    edges = (g.of([[1, 2], [3, -4]]), ints(g, [1, 1], "u8"), g.of([[2, 6], [1, 1], [1, -2], [0.125, 0]]),
             g.of([0, 2, 0.25, 4]), g.f(4, 2))
    return [(*state(g.n(6, (1025, 1200)), g.n(4, (9, 40)), g.n(3, (9, 19))), 0.99, 1e-5, 0.0, 0, False),
            (*state(g.n(7, (257, 300)), g.n(5, (257, 300)), g.n(3, (9, 37)), "i64"),
             0.75, 1e-5, 1.0, 2 ** 32 - 2, False),
            (*state(g.n(5, (9, 19)), g.n(4, (4, 8)), g.n(4, (1025, 1100))), 0.5, 1e-5, 0.5, 17, True),
            (*edges, 0.5, 0.25, 0.0, 1, False),
            (*edges, 0.5, 0.25, 0.0, 1, True)]


@op("vqEmaUpdate", cases=ema_cases, diff=False, mutates=(2, 3, 4),
    refuse=lambda g: [(g.f(2, 3), ints(g, [0, 2]), g.f(2, 3), g.of([1, 1]), g.f(2, 3), 0.9, 1e-5, 0.0, 0, False),
                      (g.f(2, 3), ints(g, [0, 1]), g.f(2, 3), g.of([1, 1, 1]), g.f(2, 3), 0.9, 1e-5, 0.0, 0, False)])
def vq_ema_update(ze, idx, embed_sum, size, codebook, decay, eps, dead_threshold, seed, normalize):
    members = F.one_hot(idx, len(codebook)).to(ze.dtype)
    size.copy_(decay * size + (1 - decay) * members.sum(0))
    embed_sum.copy_(decay * embed_sum + (1 - decay) * members.T @ ze)
    codebook.copy_(embed_sum / size.clamp(min=eps)[:, None])
    for k in (size < dead_threshold).nonzero().flatten().tolist():
        codebook[k] = embed_sum[k] = ze[(seed + k) * 2654435761 % 2 ** 32 % len(ze)]
        size[k] = 1
    if normalize:
        rms = codebook.square().mean(1, keepdim=True).sqrt()
        codebook /= torch.where(rms > eps, rms, 1)
