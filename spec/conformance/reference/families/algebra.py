"""einsum, distances, resizing, sampling at a grid, and oa.linalg."""
import math

import torch
import torch.nn.functional as F

from caselib import M, op

INF, NAN = math.inf, math.nan


def einsum_cases(g):
    b, i, j, k = g.n(2, (3, 7)), g.n(3, (17, 40)), g.n(2, (17, 40)), g.n(4, (17, 40))
    shapes = {
        "bij,bjk->bik": [(b, i, j), (b, j, k)],
        "bij, bjk -> kbi": [(b, i, j), (1, j, k)],
        "ij,jk": [(i, 1), (j, k)],
        "kj,Ji": [(k, j), (2, i)],
        "...ij,...jk": [(b, 1, i, j), (3, j, 2)],
        "i...j,j->...i": [(i, b, 2, j), (j,)],
        "...i,...i->": [(b, i), (i,)],
        "bqhd,bkhd->bhqk": [(b, i, 2, j), (b, 2, 2, j)],
        "abc,cbd->da": [(i, b, j), (j, b, k)],
        "bi,bi->b": [(b, i), (b, i)],
        "i,j->ij": [(i,), (j,)],
        "ij,k->i": [(i, j), (k,)],
        "ii": [(i, i)],
        "ibi->bi": [(i, b, i)],
        "iij,jkk->ik": [(i, i, j), (j, 2, 2)],
        "ijk->kji": [(i, 1, j)],
        "ij->ij": [(i, j)],
        "ij,jk,kl,l->i": [(i, j), (j, k), (k, 2), (2,)],
        "bi,oij,bj->bo": [(b, i), (2, i, j), (b, j)],
        "i,i,i->": [(i,), (i,), (i,)],
        "ij,jk->ik": [(i, 0), (0, k)],
        "ij,kj->ik": [(0, j), (k, j)],
    }
    integers = [("ij,jk->ki", [g.i(i, j, lo=-9, hi=9), g.i(j, k, lo=-9, hi=9)]),
                ("ii,i", [g.i(i, i, hi=256, dtype="u8"), g.i(i, hi=256, dtype="u8")])]
    return [(equation, [g.f(*shape) for shape in each]) for equation, each in shapes.items()] + integers


@op("einsum", cases=einsum_cases, refuse=lambda g: [
    ("ij,jk->ik", [g.f(2, 3), g.f(2, 3)]), ("ij,jk", [g.f(2, 2)]), ("ijk", [g.f(2, 2)]), ("i", [g.f(2, 2)]),
    ("ii", [g.f(1, 2)]), ("i->ii", [g.f(2)]), ("i->j", [g.f(2)]), ("i1", [g.f(2, 2)]), ("...i...", [g.f(2)]),
    ("i..", [g.f(2)]), ("i->i,", [g.f(2)]), ("i->i->i", [g.f(2)]), ("i", [g.of([1], "bool")]),
    ("...,...", [g.f(2), g.f(3)]), ("abcde,fghi", [g.f(1, 1, 1, 1, 1), g.f(1, 1, 1, 1)])])
def einsum(equation, operands):
    result = torch.einsum(equation, *operands)
    return result.reshape(result.shape or (1,))


def cdist_cases(g):
    p, r, d = g.n(5, (130, 200)), g.n(3, (33, 99)), g.n(5, (5, 40))
    far = g.of(1000 + g.f(3, 2).t / 64, grad=True)
    return [(g.f(p, d), g.f(r, d)), (g.f(2, 1, p, 2), g.f(2, r, 2)), (g.f(2, 2), g.f(g.n(35, (35, 99)), 2)),
            (far, g.of(far.t.flip(0) + 1 / 128, grad=True)), (g.f(0, d), g.f(r, d)), (g.f(2, 0), g.f(r, 0)),
            *[(g.f(p, d), g.f(r, d), power) for power in (1, 3, 1.5, INF)],
            (g.of([[NAN, 0], [INF, 0], [3, 4]]), g.of([[0, 0]]))]


@op("cdist", cases=cdist_cases, refuse=lambda g: [
    (g.f(3), g.f(2, 3)), (g.f(2, 3), g.f(2, 4)), (g.f(2, 1, 1), g.f(3, 1, 1)), (g.f(1, 1), g.f(1, 1), -1),
    (g.f(1, 1), g.f(1, 1), NAN)])
def cdist(a, b, p=2):
    """PyTorch's cdist has no second derivative. This has its values and gradients, and the derivatives of a formula."""
    exact = torch.cdist(a, b, p, compute_mode="donot_use_mm_for_euclid_dist")
    if not a.requires_grad:
        return exact
    differences = a.unsqueeze(-2) - b.unsqueeze(-3)
    apart = differences != 0
    sizes = torch.where(apart, differences, 1).abs()
    if p in (0, INF):
        linear = (sizes * (apart & (sizes == exact.unsqueeze(-1)) & (p != 0))).sum(-1)
    elif p == 2:
        linear = torch.where(exact != 0, differences.square().sum(-1), 1).sqrt()
    else:
        linear = torch.where(exact != 0, (sizes ** p * apart).sum(-1), 1) ** (1 / p)
    if exact.numel() > 0 and a.numel() > 0:
        seed = torch.arange(exact.numel(), dtype=exact.dtype).reshape(exact.shape).cos()
        torch.testing.assert_close(*[torch.autograd.grad(y, (a, b), seed, retain_graph=True) for y in (linear, exact)])
    return exact.detach() + (linear - linear.detach())


op("cdist, between equal points", second=False, cases=lambda g: [
    (g.of([[0, 0], [1, 2]], grad=True), g.of([[0, 0], [3, -3], [1, 5]], grad=True), p) for p in (0, 0.5, 1, 2, 3, INF)])(cdist)


def interpolate_cases(g):
    def images():
        return g.f(g.n(1, (2, 3)), g.n(1, (2, 5)), g.n(4, (17, 40)), g.n(5, (17, 40)))

    def lines():
        return g.f(1, 2, g.n(7, (99, 300)))

    down, up = [g.n(3, (5, 16)), g.n(2, (5, 16))], [g.n(5, (41, 70)), g.n(7, (41, 70))]
    filtered = [(images(), size, scale, mode, corners, antialias)
                for mode in ("bilinear", "bicubic")
                for size, scale, corners, antialias in [
                    (up, None, False, False), (None, [0.6, 1.3], False, False), ([down[0], up[1]], None, True, False),
                    (down, None, False, True), (None, [1.4, 0.45], False, True), (down, None, True, True)]]
    return [(images(), None, 2), (images(), 3), (lines(), None, 1.7), (lines(), None, 0.6, "nearest-exact"),
            (images(), up, None, "nearest-exact"), (images(), [down[0], up[1]], None, "area"),
            (lines(), None, 0.45, "area"), (lines(), None, 2.3, "linear"), (lines(), 1, None, "linear", True),
            (g.f(1, 1, 4, 5), None, 1.1, "bilinear"),
            (g.f(1, 1, 4, 5, grad=False), None, 1.1, "bicubic"),  # whose gradient PyTorch takes for that of a copy
            (g.f(1, 1, 6), None, 1.15), (g.f(1, 1, 1, 2), [2, 5], None, "bicubic"),
            (g.f(1, 1, 2, 3, 2), [3, 2, 3], None, "trilinear"),
            (g.f(0, 2, 2, 2), 3, None, "bilinear"), (g.i(1, 2, 3, 2, hi=256, dtype="u8"), None, 1.5), *filtered]


@op("interpolate", cases=interpolate_cases, refuse=lambda g: [
    (g.f(2, 2), 2), (g.f(1, 1, 2),), (g.f(1, 1, 2), 2, 2), (g.f(1, 1, 2), 0), (g.f(1, 1, 2), 2.5),
    (g.f(1, 1, 2), [2, 2]), (g.f(1, 1, 2), None, 0.4), (g.f(1, 1, 2), None, NAN), (g.f(1, 1, 2), None, INF),
    (g.f(1, 1, 0), 2), (g.f(1, 1, 2), 2, None, "bilinear"), (g.f(1, 1, 2), 2, None, "cubic"),
    (g.f(1, 1, 2), 2, None, "nearest", True), (g.f(1, 1, 2), 2, None, "area", False, True),
    (g.i(1, 1, 2, hi=2), 2, None, "linear")])
def interpolate(x, size=None, scale=None, mode="nearest", corners=False, antialias=False):
    if not mode.startswith("nearest"):
        return F.interpolate(x, size, scale, mode, None if mode == "area" else corners, antialias=antialias)
    for axis in range(2, x.dim()):  # which source is nearest is settled in float32, as for float32 images
        own = [v[axis - 2] if isinstance(v, list) else v for v in (size, scale)]
        sources = F.interpolate(torch.arange(x.shape[axis], dtype=torch.float32)[None, None], *own, mode)
        x = x.index_select(axis, sources.flatten().long())
    return x if x.is_floating_point() else M(x, "u8")


def grid_cases(g):
    def grid(*shape):  # on a lattice, so that no rounding decides on which side of a cell's edge a point is
        return g.of((g.f(*shape, lo=-2.6, hi=2.6).t * 16).floor() / 16 + 1 / 64, grad=True)

    def pair():
        return g.f(2, g.n(2, (3, 9)), g.n(3, (9, 30)), g.n(2, (9, 30))), grid(2, g.n(2, (30, 40)), g.n(3, (35, 50)), 2)

    edges = g.of([[[[-1, -1], [1, 1], [0, 1], [-0.5, 0.5]]]], grad=True)
    return [(g.f(1, 2, 3, 4), g.f(1, 2, 3, 2, lo=-0.9, hi=0.9)),
            *[(*pair(), mode, padding, corners) for padding in ("zeros", "border", "reflection")
              for mode, corners in (("bilinear", False), ("bilinear", True), ("nearest", padding == "border"))],
            *[(g.f(1, 1, 3, 3), edges, "bilinear", padding, True) for padding in ("zeros", "border", "reflection")],
            (g.f(1, 1, 1, 1), grid(1, 1, 3, 2), "bilinear", "reflection", True),
            (g.f(1, 2, 2, 3, 2), g.f(1, 2, 1, 2, 3, lo=-1.2, hi=1.2)), (g.f(0, 1, 2, 2), grid(0, 2, 2, 2))]


def sample_by_indexing(x, grid, mode, padding, corners):
    """The same as grid_sample, from ops that have second derivatives."""
    terms = [(0, 1)]
    for axis, length in enumerate(x.shape[2:]):
        span = length - 1 if corners else length
        at = (grid[..., -1 - axis].flatten(1) + 1) * span / 2
        if padding == "reflection" and span > 0:
            at = at.abs() % (2 * span)
            at = torch.where(at > span, 2 * span - at, at)
        at = at if corners else at - 0.5
        if padding != "zeros":
            at = torch.where(at <= 0, 0, torch.where(at >= length - 1, length - 1, at))
        low = at.detach().floor()
        taps = [(at.detach().round(), at * 0 + 1)] if mode == "nearest" else [(low, low + 1 - at), (low + 1, at - low)]
        terms = [(cell * length + tap.clamp(0, length - 1).long(), weight * own * ((tap >= 0) & (tap < length)))
                 for cell, weight in terms for tap, own in taps]
    return sum(x.flatten(2).gather(2, cell[:, None].expand(-1, x.shape[1], -1)) * weight[:, None]
               for cell, weight in terms)


@op("gridSample", cases=grid_cases, refuse=lambda g: [
    (g.f(1, 2, 2), g.f(1, 2, 1)), (g.f(1, 1, 2, 2), g.f(1, 1, 1, 3)), (g.f(2, 1, 2, 2), g.f(1, 1, 1, 2)),
    (g.f(1, 1, 0, 2), g.f(1, 1, 1, 2)), (g.f(1, 1, 1, 1), g.f(1, 1, 1, 2), "bicubic"),
    (g.f(1, 1, 1, 1), g.f(1, 1, 1, 2), "nearest", "wrap")])
def grid_sample(x, grid, mode="bilinear", padding="zeros", corners=False):
    exact = F.grid_sample(x, grid, mode, padding, corners)
    plain = sample_by_indexing(x, grid, mode, padding, corners).reshape(exact.shape)
    seed = torch.arange(exact.numel(), dtype=exact.dtype).reshape(exact.shape).cos()
    torch.testing.assert_close(*[(y, *torch.autograd.grad(y, (x, grid), seed, retain_graph=True))
                                 for y in (plain, exact)])
    return plain


def side(g):
    return g.n(3, (65, 150))


def with_values(g, values, *batch, rows, columns=None, symmetric=False):
    """Random matrices with these singular values or eigenvalues. Values far apart make the vectors well defined."""
    count = len(values)
    left, right = (torch.linalg.qr(g.f(*batch, n, count).t).Q for n in (rows, columns or rows))
    a = (left * values) @ (left if symmetric else right).mT
    return g.of((a + a.mT) / 2 if symmetric else a, grad=True)


def regular(g, n, *batch, symmetric=False):
    return with_values(g, 2 ** torch.linspace(-1, 1, n, dtype=torch.float64), *batch, rows=n, symmetric=symmetric)


def not_square_or_finite(g):
    return [(g.f(2, 3),), (g.f(3),), (g.of([[1, 0], [NAN, 1]]),), (g.of([[INF]]),), (g.i(2, 2, hi=3),)]


SINGULAR = [[1, 2], [2, 4]]


def solve_cases(g):
    n = side(g)
    return [(regular(g, n), g.f(n, 2)), (regular(g, n), g.f(n)), (regular(g, n, 2), g.f(2, n)),
            (regular(g, 9), g.f(9)), (regular(g, n, 2), g.f(n)), (regular(g, n), g.f(2, n, 1)),
            (regular(g, 2, 2, 1), g.f(3, 2, 1)), (g.of([[0, 1], [2, 0]], grad=True), g.f(2, 3)),
            (g.f(0, 0), g.f(0, 2)), (g.f(0, 2, 2), g.f(2, 1))]


@op("linalg.solve", cases=solve_cases, refuse=lambda g: [
    (g.f(2, 3), g.f(2)), (g.f(2, 2), g.f(3)), (g.f(2, 2, 2), g.f(3, 2, 1)), (g.of(SINGULAR), g.f(2)),
    (g.of([[NAN]]), g.f(1))])
def solve(a, b):
    vectors = b.dim() == 1 or b.shape == a.shape[:-1]
    return torch.linalg.solve(a, b[..., None])[..., 0] if vectors else torch.linalg.solve(a, b)


@op("linalg.inv", cases=lambda g: [(regular(g, side(g)),), (regular(g, 2, 2, 2),), (g.f(1, 1),), (g.f(2, 0, 0),)],
    refuse=lambda g: [(g.of(SINGULAR),), *not_square_or_finite(g)])
def inv(a):
    return torch.linalg.inv(a)


@op("linalg.det", cases=lambda g: [(regular(g, side(g)),), (regular(g, 2, 2, 2),), (g.f(2, 0, 0, grad=False),)],
    refuse=not_square_or_finite)
def det(a):
    return torch.linalg.det(a).reshape(a.shape[:-2] or (1,))


@op("linalg.det, singular", second=False, cases=lambda g: [(g.of(rows, grad=True),) for rows in (
    SINGULAR, [[0]], [[0, 1, 2], [0, 0, 3], [0, 0, 0]], [[1, 2, 3], [2, 4, 1], [4, 8, 2]], [[1, 1, 1]] * 3,
    [[0, 2, 1, 3], [0, 4, 2, 1], [0, 1, 1, 1], [0, 2, 3, 5]])])
def det_by_minors(a):
    if len(a) == 1:
        return a[0]
    return sum((-1) ** i * a[i, 0] * det_by_minors(torch.cat([a[:i, 1:], a[i + 1:, 1:]])) for i in range(len(a)))


def spoiled(g, a, upper):
    """With nonsense in the triangle that is not read."""
    ones = torch.ones_like(a.t)
    return g.of(torch.where((ones.tril(-1) if upper else ones.triu(1)) == 1, NAN, a.t))


@op("linalg.cholesky", partial=True, cases=lambda g: [
    (regular(g, side(g), symmetric=True),), (regular(g, 3, 2, symmetric=True), True),
    *[(spoiled(g, regular(g, 3, symmetric=True), upper), upper) for upper in (False, True)], (g.f(0, 0),)],
    refuse=lambda g: [(g.of(SINGULAR),), (g.of([[-1]]),), *not_square_or_finite(g)])
def cholesky(a, upper=False):
    return torch.linalg.cholesky(a, upper=upper)


def not_finite_or_flat(g):
    return [(g.f(3, grad=False),), (g.of([[1, 0], [NAN, 1]]),), (g.of([[INF]]),)]


def spread(g, rows, columns, *batch):
    count = min(rows, columns)
    return with_values(g, 1 + torch.arange(count, dtype=torch.float64), *batch, rows=rows, columns=columns)


def tall_and_wide(g):
    n = g.n(3, (33, 50))
    return [spread(g, n + 1, n), spread(g, n, n + 1, 2), g.f(2, 0), g.f(0, 2)]


@op("linalg.qr", diff=False, tol=1e-3,
    cases=lambda g: [(a, mode) for mode in ("reduced", "complete") for a in tall_and_wide(g)],
    refuse=lambda g: [(g.f(2, 2), "r"), *not_finite_or_flat(g)])
def qr(a, mode="reduced"):
    return dict(zip("QR", torch.linalg.qr(a, mode)))


def signs(columns):
    """Of each column's largest element."""
    if columns.numel() == 0:
        return columns.new_ones(*columns.shape[:-2], 1, columns.shape[-1])
    return columns.gather(-2, columns.abs().argmax(-2, keepdim=True)).sign()


@op("linalg.svd", diff=False, tol=1e-3, refuse=not_finite_or_flat,
    cases=lambda g: [(a, full) for full in (True, False) for a in tall_and_wide(g)])
def svd(a, full=True):
    u, s, vh = torch.linalg.svd(a, full)
    if a.numel() == 0:
        u, vh = torch.eye(*u.shape, dtype=a.dtype), torch.eye(*vh.shape, dtype=a.dtype)
    count = s.shape[-1]
    of_vh = torch.cat([signs(u)[..., :count], signs(vh.mT)[..., count:]], -1)
    return dict(U=u * signs(u), S=s, Vh=vh * of_vh.mT)


def eigh_cases(g):
    def symmetric(n, *batch):
        return with_values(g, torch.arange(n, dtype=torch.float64) - 0.75, *batch, rows=n, symmetric=True)

    return [(symmetric(g.n(4, (33, 50))),), (symmetric(2, 2, 2),), (spoiled(g, symmetric(3), False),),
            (spoiled(g, symmetric(3), True), True), (g.f(0, 0),)]


@op("linalg.eigh", diff=False, tol=1e-3, cases=eigh_cases, refuse=not_square_or_finite)
def eigh(a, upper=False):
    values, vectors = torch.linalg.eigh(a, "U" if upper else "L")
    return dict(eigenvalues=values, eigenvectors=vectors * signs(vectors))


def lstsq_cases(g):
    n = g.n(2, (33, 50))
    return [(spread(g, 2 * n + 1, n), g.f(2 * n + 1, 2)), (spread(g, n, n + 2), g.f(n)),
            (spread(g, 3, 2, 2), g.f(2, 3)), (spread(g, 3, 2), g.f(2, 3, 1)),
            (g.of([[1, 2], [2, 4], [-1, -2]]), g.f(3), 0.05), (g.of([[1, 0], [0, 0.125]]), g.f(2), 0.25),
            (g.of([[0, 0]]), g.f(1))]


@op("linalg.lstsq", diff=False, cases=lstsq_cases, refuse=lambda g: [
    (g.f(3, 2), g.f(2)), (g.of([[NAN]]), g.f(1)), (g.f(1, 1), g.of([INF])), (g.f(1, 1), g.f(1), -1)])
def lstsq(a, b, rcond=None):
    vectors = b.dim() == 1 or b.shape == a.shape[:-1]
    b = b[..., None] if vectors else b
    batch = torch.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    found = torch.linalg.lstsq(a.expand(*batch, -1, -1), b.expand(*batch, -1, -1), rcond, driver="gelsd")
    return dict(solution=found.solution[..., 0] if vectors else found.solution, rank=found.rank.reshape(batch or (1,)))
