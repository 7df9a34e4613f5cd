-- Exchanging matrices of any device and layout, through dense copies on the CPU that hold many of them at once.
-- Private to the library.

local oa = require "oa"
local job = require "oa.dist.job"
local options = require "oa.options"
local state = require "oa.state"

local buckets = {}

-- Large enough that a message's latency and a GPU's round trip do not count, small enough to add little memory.
local BUCKET_ELEMENTS = 8 * 1024 * 1024

---The dtype in which each is added up.
local WIDE = {
  f16 = "f32", bf16 = "f32", f32 = "f32", f64 = "f64", bool = "i64", u8 = "i64", i32 = "i64", i64 = "i64",
}

---@alias oa.dist.Bucket {elements: integer, [integer]: oa.Matrix}

---Cuts matrices, in order, into groups of one dtype and one device.
---@param matrices oa.Matrix[]
---@return oa.dist.Bucket[]
local function group(matrices)
  local groups, open = {}, {}
  for _, matrix in ipairs(matrices) do
    local kind = matrix:dtype() .. " " .. matrix:device()
    local bucket = open[kind]
    if not bucket or bucket.elements + matrix:size() > BUCKET_ELEMENTS then
      bucket = { elements = 0 }
      open[kind], groups[#groups + 1] = bucket, bucket
    end
    bucket[#bucket + 1], bucket.elements = matrix, bucket.elements + matrix:size()
  end
  return groups
end

---Words that are equal on two ranks only if their buckets match.
---@param groups oa.dist.Bucket[]
---@return string
local function describe(groups)
  local parts, count, elements = {}, 0, 0
  for _, bucket in ipairs(groups) do
    for _, matrix in ipairs(bucket) do
      parts[#parts + 1] = matrix:dtype() .. " " .. options.showShape(matrix:shape())
    end
    parts[#parts + 1], count, elements = "|", count + #bucket, elements + bucket.elements
  end
  if count == 1 and #parts[1] < 60 then
    return parts[1]
  end
  local layout = require("oa.native.files").crc32(table.concat(parts))
  return ("%d matrices of %d elements (layout %08x)"):format(count, elements, layout)
end

---@param bucket oa.Matrix[]
---@param exchange fun(buffer: oa.Matrix): oa.Matrix
local function exchangeBucket(bucket, exchange)
  local flat = {}
  for index, matrix in ipairs(bucket) do
    flat[index] = matrix:reshape { matrix:size() }
  end
  local result = exchange(oa.concat(flat):to "cpu"):cast(bucket[1]:dtype()):to(bucket[1]:device())
  local start = 0
  for _, matrix in ipairs(bucket) do
    matrix:assign(result:subscript({ { start, start + matrix:size() } }):reshape(matrix:shape()))
    start = start + matrix:size()
  end
end

---@param caller string
---@param detail string
---@param matrices oa.Matrix[]
---@param exchange fun(buffer: oa.Matrix): oa.Matrix may overwrite the buffer
local function exchangeAll(caller, detail, matrices, exchange)
  local groups = group(matrices)
  job.meet(caller, ("(%s) on %s"):format(detail, describe(groups)))
  for _, bucket in ipairs(groups) do
    oa.noGrad(oa.scope, exchangeBucket, bucket, exchange)
  end
end

---Overwrites the matrices with those of the rank `root`.
---@param caller string
---@param matrices oa.Matrix[]
---@param root integer
function buckets.broadcast(caller, matrices, root)
  exchangeAll(caller, "from rank " .. root, matrices, function(buffer)
    require("oa.native.dist").broadcast(buffer, root)
    return buffer
  end)
end

---@param buffer oa.Matrix
---@param op string
---@return oa.Matrix
local function reduceBuffer(buffer, op)
  local reduce, dtype = require("oa.native.dist").reduce, WIDE[buffer:dtype()]
  local wide = dtype == buffer:dtype() and buffer or buffer:cast(dtype)
  -- Whether MPI's max and min keep a NaN depends on the order of the ranks, so it is passed on separately.
  local isNan = (op == "max" or op == "min") and dtype ~= "i64" and wide:isnan():cast "f32"
  reduce(wide, op == "mean" and "sum" or op)
  if isNan then
    reduce(isNan, "sum")
    return oa.where(isNan, 0 / 0, wide)
  elseif op == "mean" then
    wide:divInPlace((select(2, job.place())))
  end
  return wide
end

---Overwrites the matrices with their sum, mean, max or min over the ranks.
---@param caller string
---@param matrices oa.Matrix[]
---@param op string
function buckets.reduce(caller, matrices, op)
  exchangeAll(caller, op, matrices, function(buffer)
    return reduceBuffer(buffer, op)
  end)
end

---The sum, mean, max or min over the ranks of each number in an array.
---@param caller string
---@param numbers number[]
---@param op string
---@return number[]
function buckets.reduceNumbers(caller, numbers, op)
  local matrix = state.makeOn("cpu", oa.matrix, numbers, "f64")
  buckets.reduce(caller, { matrix }, op)
  return matrix:toTable()
end

return buckets
