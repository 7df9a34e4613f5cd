local oa = require "oa"
local buckets = require "oa.dist.buckets"
local job = require "oa.dist.job"
local native = require "oa.native"
local options = require "oa.options"
local tree = require "oa.nn.tree"

local raise = native.raise

---Data-parallel training under mpirun. Each process, or rank, computes the gradients of its share of a batch, and all
---apply the mean. Without mpirun, the process is rank 0 of 1 and nothing is exchanged.
---@class oa.dist
local dist = {}

---This process's number, from 0.
---@return integer
function dist.rank(...)
  options.noMore("dist.rank", 0, ...)
  return (job.place())
end

---The number of processes in the job.
---@return integer
function dist.size(...)
  options.noMore("dist.size", 0, ...)
  return (select(2, job.place()))
end

---Waits until every rank has called it.
function dist.barrier(...)
  options.noMore("dist.barrier", 0, ...)
  if job.hasPeers "dist.barrier" then
    job.meet "dist.barrier"
  end
end

---@param value any
---@return boolean
local function isModule(value)
  return type(value) == "table" and value.namedParameters ~= nil
end

---The matrices of an array, or of a module's parameters and buffers, each once and in the same order on every rank.
---@param caller string
---@param values any
---@return oa.Matrix[]
local function listMatrices(caller, values)
  if oa.isMatrix(values) then
    values = { values }
  elseif isModule(values) then
    local dict, matrices, seen = values:stateDict(), {}, {}
    for _, key in ipairs(options.sortedKeys(dict)) do
      matrices[#matrices + 1] = not seen[dict[key]] and dict[key] or nil
      seen[dict[key]] = true
    end
    return matrices
  elseif not options.array().accepts(values) then
    raise(("%s: expected a matrix, an array of them or a module, got %s"):format(caller, options.show(values)))
  end
  for position, value in ipairs(values) do
    options.argument(caller, "entry " .. position, value, options.matrix()):dtype() -- raises if it was released
  end
  return values
end

local broadcastSchema = options.declare("dist.broadcast", { root = options.natural(0) })

---Overwrites matrices, or a module's parameters and buffers, with those of one rank, and returns them.
---@generic T
---@param values T a matrix, an array of matrices or a module
---@param given? {root?: integer} `root` is the rank that sends
---@return T
function dist.broadcast(values, given, ...)
  options.noMore("dist.broadcast", 2, ...)
  local caller = "dist.broadcast"
  local matrices, root = listMatrices(caller, values), options.check(caller, given, broadcastSchema).root
  if root >= dist.size() then
    raise(("%s: root must be a rank in [0, %d), got %d"):format(caller, dist.size(), root))
  elseif job.hasPeers(caller) then
    buckets.broadcast(caller, matrices, root)
  end
  return values
end

local reduceSchema = options.declare("dist.allReduce", { op = options.oneOf({ "sum", "mean", "max", "min" }, "sum") })
local INTEGER_DTYPES = { bool = true, u8 = true, i32 = true, i64 = true }

---Overwrites matrices with their element-wise sum, mean, max or min over the ranks, and returns them. Given a number,
---it returns the result.
---@generic T
---@param values T a number, a matrix or an array of matrices
---@param given? {op?: "sum"|"mean"|"max"|"min"} a "bool" matrix takes "max" and "min"
---@return T
function dist.allReduce(values, given, ...)
  options.noMore("dist.allReduce", 2, ...)
  local caller, op = "dist.allReduce", options.check("dist.allReduce", given, reduceSchema).op
  if type(values) == "number" then
    local result = job.hasPeers(caller) and buckets.reduceNumbers(caller, { values }, op)[1] or values
    return math.type(values) == "integer" and op ~= "mean" and math.tointeger(result) or result
  end
  local matrices = listMatrices(caller, values)
  for _, matrix in ipairs(matrices) do
    if matrix:requiresGrad() and native.isTracking() then
      raise(caller .. ": cannot overwrite a matrix that needs a gradient; pass its scalar() or a detached copy")
    elseif op == "mean" and INTEGER_DTYPES[matrix:dtype()] then
      raise(("%s: the mean needs a float matrix, got %s; cast it"):format(caller, matrix:dtype()))
    elseif op == "sum" and matrix:dtype() == "bool" then
      raise(caller .. ': a sum does not fit in a bool matrix; cast it to "i32", or use op = "max" for any')
    end
  end
  if job.hasPeers(caller) then
    buckets.reduce(caller, matrices, op)
  end
  return values
end

---@param parameter oa.Matrix
local function giveZeroGradient(parameter)
  (parameter * 0):sum():backward()
end

---The gradients of the parameters that have one on any rank. Where this rank has none, it gets zeros.
---@param parameters oa.Matrix[]
---@return oa.Matrix[]
local function gradientsOf(parameters)
  local present, gradients = {}, {}
  for index, parameter in ipairs(parameters) do
    present[index] = native.hasGradient(parameter) and 1 or 0
  end
  for index, count in ipairs(buckets.reduceNumbers("dist.averageGradients", present, "sum")) do
    if count > 0 then
      if present[index] == 0 then
        native.withGrad(oa.scope, giveZeroGradient, parameters[index])
      end
      gradients[#gradients + 1] = parameters[index]:grad()
    end
  end
  return gradients
end

---@param module oa.nn.Module
---@return oa.Matrix[]
local function buffersOf(module)
  local buffers = {}
  tree.walk(module, function(_, value) buffers[#buffers + 1] = tree.roles[value] == "buffer" and value or nil end)
  return buffers
end

---Replaces each parameter's gradient by its mean over the ranks. Call it after `backward`, before clipping and `step`.
---A module also gets the buffers of rank 0, since what each rank learns from its own rows would make the models differ.
---@param parameters oa.Matrix[]|oa.nn.Module
function dist.averageGradients(parameters, ...)
  options.noMore("dist.averageGradients", 1, ...)
  local caller = "dist.averageGradients"
  local matrices = isModule(parameters) and parameters:parameters() or listMatrices(caller, parameters)
  if job.hasPeers(caller) then
    local gradients = gradientsOf(matrices)
    buckets.reduce(caller, gradients, "mean")
    for _, gradient in ipairs(gradients) do
      gradient:free() -- its handle outlives scopes, and would hold the memory until a collection
    end
    local buffers = isModule(parameters) and buffersOf(parameters --[[@as oa.nn.Module]]) or {}
    if buffers[1] then
      buckets.broadcast(caller, buffers, 0)
    end
  end
end

---This rank's equal share of the rows of each matrix, as views: rank 0 has the first rows.
---@param ... oa.Matrix
---@return oa.Matrix ...
function dist.shard(...)
  local rank, size = job.place()
  local shares = {}
  for index = 1, select("#", ...) do
    local matrix = options.argument("dist.shard", "argument " .. index, (select(index, ...)), options.matrix())
    if #matrix % size ~= 0 then
      raise(("dist.shard: %d rows cannot be shared equally among %d ranks"):format(#matrix, size))
    end
    local rows = math.floor(#matrix / size)
    shares[index] = matrix:subscript { { rank * rows, (rank + 1) * rows } }
  end
  return table.unpack(shares)
end

local loaderSchema = options.declare("dist.loader", { shuffle = options.boolean(false) })

---As `oa.data.loader` with `dropLast`, but it gives only this rank's share of each batch.
---@param matrices oa.Matrix[] the whole data set, the same on every rank
---@param size integer the rows of a batch, over all ranks
---@param given? {shuffle?: boolean}
---@return oa.dist.Loader
function dist.loader(matrices, size, given, ...)
  options.noMore("dist.loader", 3, ...)
  return require "oa.dist.loader"(matrices, size, options.check("dist.loader", given, loaderSchema).shuffle)
end

return dist
