"""The losses with their options. Contract: docs/reference/ops/losses.md."""
import math

import torch
import torch.nn.functional as F

from caselib import op

REDUCTIONS = ("mean", "sum", "none")


def shape(g):
    return g.n(2, (9, 33)), g.n(3, (33, 130))


def shaped(loss):
    return loss.reshape(1) if loss.dim() == 0 else loss


def weights(g, *sizes, grad=False):
    return g.f(*sizes, lo=0.25, hi=2, grad=grad)


def probabilities(g, *sizes, grad=True):
    return g.of(g.f(*sizes).t.softmax(-1), grad=grad)


def labels_with(g, ignored, *sizes, classes):
    labels = g.i(*sizes, hi=classes)
    labels.t.view(-1)[1] = ignored
    return labels


def over_rows(loss, scores, labels, **options):
    """PyTorch takes the classes along axis 1. A mean over nothing is 0 here, and NaN there."""
    classes = scores.shape[-1]
    labels = labels.reshape(-1, classes) if labels.is_floating_point() else labels.flatten()
    rows = scores.reshape(-1, classes)
    result = loss(rows, labels, **options)
    if options["reduction"] == "none":
        return result.reshape(scores.shape[:-1] or (1,))
    return shaped(loss(rows, labels, **{**options, "reduction": "sum"}) if result.isnan() else result)


def cross_entropy_cases(g):
    rows, classes = shape(g)
    cases = [(g.f(2, rows, classes, scale=2), labels_with(g, ignored, 2, rows, classes=classes), ignored, smoothing,
              reduction, weight)
             for reduction, ignored in zip(REDUCTIONS, (-100, 0, 1)) for smoothing in (0, 0.2)
             for weight in (None, weights(g, classes))]
    cases += [(g.f(rows, classes, scale=2), probabilities(g, rows, classes), None, smoothing, reduction, weight)
              for reduction in REDUCTIONS for smoothing, weight in ((0, None), (0.2, weights(g, classes, grad=True)))]
    return cases + [
        (g.f(3), probabilities(g, 3), None, 0, "none"),
        (g.of([[1, -math.inf, 0]], grad=True), g.of([2], "i32"), None, 0, "sum", weights(g, 3)),
        (g.f(2, 3), g.of([-100, -100], "i32"), None, 0.1, "mean", weights(g, 3)),
        (g.f(0, 3), g.i(0, hi=3), None, 0, "none")]


def cross_entropy_refusals(g):
    labels = g.of([0, 1], "i32")
    return [(g.f(2, 3), labels, None, 0, "batchMean"), (g.f(2, 3), labels, None, 0, "mean", g.f(2)),
            (g.f(2, 3), g.of([0, 1])), (g.f(2, 3), g.f(2, 3), 0), (g.f(2, 3), g.of([0, 1], "bool")),
            (g.f(2, 3), g.of([0, 3], "i32"), None, 0.1, "none", g.f(3)), (g.f(2, 3), g.of([-1, 0], "i32"), None, 0, "sum")]


@op("crossEntropy, with options", cases=cross_entropy_cases, refuse=cross_entropy_refusals, tol=2e-5)
def cross_entropy(logits, labels, ignored, smoothing, reduction, weight=None):
    return over_rows(F.cross_entropy, logits, labels, ignore_index=-100 if ignored is None else ignored,
                     label_smoothing=smoothing, reduction=reduction, weight=weight)


def nll_cases(g):
    rows, classes = shape(g)
    classes += rows == classes
    return [(g.f(rows, classes), g.i(rows, hi=classes)), (g.f(2, 3), g.of([1, 1], "u8"), 1)] + [
        (g.f(2, rows, classes), labels_with(g, ignored, 2, rows, classes=classes), ignored, reduction, weight)
        for reduction, ignored in zip(REDUCTIONS, (-100, 0, 1)) for weight in (None, weights(g, classes))]


@op("nllLoss", cases=nll_cases, tol=2e-5,
    refuse=lambda g: [(g.f(2, 3), g.of([0, 3], "i32")), (g.f(2, 3), g.of([0], "i32")), (g.f(2, 3), g.f(2)),
                      (g.f(2, 3), g.of([0, 1], "i32"), None, "all")])
def nll_loss(scores, labels, ignored=-100, reduction="mean", weight=None):
    return over_rows(F.nll_loss, scores, labels, ignore_index=ignored, reduction=reduction, weight=weight)


def along(loss, scores, labels, axis, **options):
    return loss(scores.movedim(axis, 1), labels.movedim(axis, 1) if labels.is_floating_point() else labels, **options)


op("crossEntropy, along an axis", tol=2e-5, cases=lambda g: [
    (g.f(2, 2, 2, 2), labels, None, 0, "none", None, axis)
    for labels, axis in ((g.i(2, 2, 2, hi=2), 1), (g.f(2, 2, 2, 2, lo=0, hi=1), 1), (g.f(2, 2, 2, 2, lo=0, hi=1), -1))],
   refuse=lambda g: [(g.f(1, 2, 2, 2), g.i(1, 2, 2, hi=2)), (g.f(1, 2, 3), g.f(1, 2, 3)),
                     (g.f(2, 3), g.f(3, 2), None, 0, "mean", None, 0)])(
    lambda x, labels, ignored, smoothing, reduction, weight, axis: along(F.cross_entropy, x, labels, axis, reduction=reduction))
op("nllLoss, along an axis", cases=lambda g: [(g.f(2, 3, 3), g.i(2, 3, hi=3), None, "none", None, axis) for axis in (1, -1)],
   refuse=lambda g: [(g.f(2, 3, 3), g.i(2, 3, hi=3))])(
    lambda x, labels, ignored, reduction, weight, axis: along(F.nll_loss, x, labels, axis, reduction=reduction))


def option_cases(g, make_target):
    """Each reduction without weights, and with weights that broadcast."""
    rows, columns = shape(g)
    return [(g.f(rows, columns, scale=2), make_target(rows, columns), reduction, weight)
            for reduction, sizes in zip(REDUCTIONS, ((columns,), (rows, 1), (rows, columns)))
            for weight in (None, weights(g, *sizes, grad=True))]


def option_refusals(g):
    target = g.f(2, lo=0, hi=1)
    return [(g.f(2), target, "average"), (g.f(2), target, "mean", g.f(3, 2)), (g.f(2, 1), target)]


def stretched(weight, x):
    return None if weight is None else weight.expand(x.shape)


@op("mseLoss, with options", cases=lambda g: option_cases(g, g.f), refuse=option_refusals, tol=2e-5)
def mse_loss(x, t, reduction, weight):
    return shaped(F.mse_loss(x, t, reduction=reduction, weight=stretched(weight, x)))


@op("l1Loss, with options", cases=lambda g: option_cases(g, g.f), refuse=option_refusals, tol=2e-5)
def l1_loss(x, t, reduction, weight):
    # F.l1_loss is these very steps when it has a weight.
    terms, shares = (x - t).abs(), torch.ones_like(x) if weight is None else stretched(weight, x)
    if reduction == "none":
        return terms * shares
    return shaped((terms * shares).sum() / (shares.sum() if reduction == "mean" else 1))


@op("huberLoss", tol=2e-5, refuse=lambda g: option_refusals(g) + [(g.f(2), g.f(2), "mean", None, 0)],
    cases=lambda g: option_cases(g, g.f) + [(g.f(5, scale=3), g.f(5), "none", None, 2.5),
                                            (g.of([6e4, 0, 1], grad=True), g.of([0, 0, 0]))])
def huber_loss(x, t, reduction="mean", weight=None, delta=1.0):
    return shaped(F.huber_loss(x, t, reduction=reduction, delta=delta, weight=stretched(weight, x)))


def bce_cases(g):
    rows, columns = shape(g)

    def targets(*sizes):
        return g.f(*sizes, lo=0.05, hi=0.95)
    return option_cases(g, targets) + [
        (g.f(rows, columns, scale=3), targets(rows, columns), "mean", None, weights(g, columns, grad=True)),
        (g.f(rows, columns, scale=3), targets(rows, columns), "sum", weights(g, rows, 1), 3),
        (g.of([-200, 0, 200, 200], grad=True), g.of([1, 1, 0, 1]), "none", None, g.of([2]))]


@op("bceWithLogits, with options", cases=bce_cases, tol=2e-5,
    refuse=lambda g: option_refusals(g) + [(g.f(2), g.of([0, 2]), "none"), (g.f(2), g.of([0, 1]), "sum", None, g.f(3))])
def bce_with_logits(x, t, reduction, weight, positive=1):
    # In plain ops, as PyTorch's own passes no gradient to the weights.
    positive = torch.as_tensor(positive, dtype=torch.float64)
    terms = -(positive * t * F.logsigmoid(x) + (1 - t) * F.logsigmoid(-x)) * (1 if weight is None else weight)
    loss = terms if reduction == "none" else getattr(terms, reduction)()
    torch.testing.assert_close(loss, F.binary_cross_entropy_with_logits(
        x, t, None if weight is None else weight.detach(), reduction=reduction, pos_weight=positive.detach()))
    return shaped(loss)


def kl_cases(g):
    rows, columns = shape(g)

    def targets(*sizes):
        return g.f(*sizes, lo=0.05, hi=1)
    return option_cases(g, targets) + [
        (g.f(rows, columns), targets(rows, columns), "batchMean"),
        (g.f(rows, 2, columns), g.f(rows, 2, columns), "batchMean", None, True),
        (g.f(3), g.of([0, 0.25, 0.75]), "none")]


@op("klDiv", cases=kl_cases, refuse=option_refusals, tol=2e-5)
def kl_div(x, t, reduction, weight=None, log_target=False):
    terms = F.kl_div(x, t, reduction="none", log_target=log_target) * (1 if weight is None else weight)
    if reduction == "batchMean":
        return shaped(F.kl_div(x, t, reduction="batchmean", log_target=log_target))
    return terms if reduction == "none" else shaped(getattr(terms, reduction)())


def cosine_cases(g):
    rows, columns = shape(g)
    return [(g.f(rows, columns), g.f(rows, columns)), (g.f(2, rows, 3), g.f(rows, 1)),
            (g.f(2, 1, columns), g.f(rows, columns), -1), (g.f(columns), g.f(columns), 0),
            (g.f(3, 2), g.f(1, 2, grad=False), 0), (g.f(2, 0), g.f(2, 0)),
            (g.of([[0, 0], [0.25, 0.5]]), g.of([[1, 2], [3, 4]]), 1, 1),
            (g.of([[3e25, 4e25]]), g.of([[4e25, 1e25]]))]


@op("cosineSimilarity", cases=cosine_cases, tol=2e-5,
    refuse=lambda g: [(g.f(2, 3), g.f(2, 4)), (g.f(3), g.f(3)), (g.f(2, 3), g.f(2, 3), 1, -1)])
def cosine_similarity(a, b, axis=1, eps=1e-8):
    return shaped(F.cosine_similarity(a, b, axis, eps))
