-- Ops that work along an axis: reductions, softmax, scans, orders and picks. ../rows.lua says what a row holds.
local oa = require "oa"
local rows = require "bench.rows"

local subject, cross = {}, rows.cross

-- The shape of an input once its view is taken.
local function shapeOf(input)
  local x = oa.empty { table.unpack(input) }
  return (input.view and rows.compile("x", input.view[1])(x) or x):shape()
end

-- Positions along the axis: `count` for each row, or as many as it has.
local function positions(count)
  return function(input, axis)
    local shape = shapeOf(input)
    shape.kind, shape.below, shape[axis + 1] = "index", shape[axis + 1], count or shape[axis + 1]
    return { shape }
  end
end

local function labels(input, axis)
  local shape = shapeOf(input)
  shape.kind, shape.below = "index", table.remove(shape, axis + 1)
  return { shape }
end

cross(subject, rows.AXES, {
  { "reduceSum", "x:reduceSum(d)", "x.sum(d)" },
  { "reduceMax", "x:reduceMax(d)", "x.amax(d)" },
  { "argMaxAlong", "x:argMaxAlong(d)", "x.argmax(d)" },
  { "var", "x:var(d)", "x.var(d)" },
  { "norm", "x:norm(d)", "x.norm(dim=d)" },
  { "any", "x:any(d)", "x.any(d)", kind = "mask" },
  { "softmax", "x:softmax(d)", "x.softmax(d)" },
  { "logSoftmax", "x:logSoftmax(d)", "x.log_softmax(d)" },
  { "cumsum", "x:cumsum(d)", "x.cumsum(d)" },
  { "topK", "x:topK(2, d).values", "x.topk(2, d).values" },
  { "gatherAlong", "x:gatherAlong(y, d)", "x.gather(d, y)", inputs = positions() },
  { "flip", "x:flip(d):contiguous()", "x.flip(d)" },
  { "concat", "oa.concat({ x, x }, d)", "torch.cat((x, x), d)" },
})

cross(subject, rows.FEW_AXES, {
  { "reduceMean", "x:reduceMean(d)", "x.mean(d)" },
  { "reduceMin", "x:reduceMin(d)", "x.amin(d)" },
  { "reduceProd", "x:reduceProd(d)", "x.prod(d)", kind = "nearOne" },
  { "cumprod", "x:cumprod(d)", "x.cumprod(d)", kind = "nearOne" },
  { "argMinAlong", "x:argMinAlong(d)", "x.argmin(d)" },
  { "std", "x:std(d)", "x.std(d)" },
  { "normalize", "x:normalize(d)", "F.normalize(x, dim=d)" },
  { "logSumExp", "x:logSumExp(d)", "x.logsumexp(d)" },
  { "all", "x:all(d)", "x.all(d)", kind = "mask" },
  { "sort", "x:sort(d).values", "x.sort(dim=d, stable=True).values" },
  { "argsort", "x:argsort(d)", "x.argsort(dim=d, stable=True)" },
  { "median", "x:median(d).values", "x.median(d).values" },
  { "roll", "x:roll(1, d)", "x.roll(1, d)" },
  { "slice", "x:slice(d, 1, 3)", "x.narrow(d, 1, 2).clone()" },
  { "split", "x:split({ 1, x:size(d) - 1 }, d)[2]", "x.split((1, x.size(d) - 1), d)[1].clone()" },
  { "stack", "oa.stack({ x, x }, d + 1)", "torch.stack((x, x), d + 1)" },
  { "repeatInterleave", "x:repeatInterleave(2, d)", "x.repeat_interleave(2, d)" },
  { "gatherAlong one", "x:gatherAlong(y, d)", "x.gather(d, y)", inputs = positions(1) },
  { "scatterAlong one", "x:scatterAlong(y, 1, d)", "x.scatter(d, y, 1)", inputs = positions(1) },
  { "scatterAlong adding", "x:scatterAlong(y, x, d, 'add')", "x.scatter_add(d, y, x)", inputs = positions() },
  {
    "cosineSimilarity", "x:cosineSimilarity(y, d)", "F.cosine_similarity(x, y, d)",
    inputs = function(input) return { input } end,
  },
})

cross(subject, {
  { "3 classes", { 43000, 3 }, axis = 1 },
  { "10 classes", { 13000, 10 }, axis = 1 },
  { "65 classes", { 2000, 65 }, axis = 1 },
  { "256 classes", { 512, 256 }, axis = 1 },
  { "8000 classes", { 32, 8000 }, axis = 1 },
  { "channels", { 8, 21, 28, 28 }, axis = 1 },
}, {
  { "crossEntropy", "oa.crossEntropy(x, y, { axis = d })", "F.cross_entropy(x, y)", inputs = labels },
  { "nllLoss", "oa.nllLoss(x, y, { axis = d })", "F.nll_loss(x, y)", inputs = labels },
})

cross(subject, rows.DENSE, rows.plain("sum mean max min", "x"))
cross(subject, rows.DENSE, { { "argmax", "oa.matrix { x:argmax() }", "x.argmax()", constant = true } })
cross(subject, { { "all but channels", { 40, 64, 7, 7 } } }, {
  { "reduceMean", "x:reduceMean { 0, 2, 3 }", "x.mean((0, 2, 3))" },
})

return subject
