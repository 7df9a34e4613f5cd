-- Batches for next-token prediction: windows of a token matrix or file, and the same windows one token later.

local oa = require "oa"
local native = require "oa.native"
local options = require "oa.options"
local state = require "oa.state"
local tokenFiles = require "oa.data.tokens"

local raise = native.raise

local windows = {}

local MAX_TOKENS = 0x7FFFFFFF
local FAIR_LIMIT, EXTRA_DRAWS = 0x1000000, 3
local INTEGER_DTYPES = { u8 = true, i32 = true, i64 = true }

local countRule = options.count()
local tokensRule = options.kind("an integer matrix of one dim, or a token file", function(value)
  return tokenFiles.isFile(value) or oa.isMatrix(value) and INTEGER_DTYPES[value:dtype()] and #value:shape() == 1
end)()

---@param caller string
---@param tokens oa.Matrix|oa.data.TokenFile
---@param batch integer
---@param context integer
local function checkArguments(caller, tokens, batch, context)
  options.argument(caller, "the tokens", tokens, tokensRule)
  options.argument(caller, "batch", batch, countRule)
  options.argument(caller, "context", context, countRule)
end

---"i32" `[batch, 1]`, below `limit`. A float has too few random bits for a large corpus, so two give 31.
---@param batch integer
---@param limit integer
---@return oa.Matrix
local function randomRemainders(batch, limit)
  local halves = oa.rand { 2, batch, 1 }
  return ((halves[0] * 0x8000):cast "i32" * 0x10000 + (halves[1] * 0x10000):cast "i32") % limit
end

---The remainders of 31 bits favour the low values by up to `limit / 2^31`. The difference of several evens that out.
---@param batch integer
---@param limit integer
---@return oa.Matrix
local function randomStarts(batch, limit)
  local starts = randomRemainders(batch, limit)
  for _ = 1, limit > FAIR_LIMIT and EXTRA_DRAWS or 0 do
    starts = (starts - randomRemainders(batch, limit)) % limit
  end
  return starts
end

---@param tokens oa.Matrix
---@param batch integer
---@param context integer
---@return oa.Matrix inputs
---@return oa.Matrix targets
local function drawWindows(tokens, batch, context)
  local starts = state.makeOn(tokens:device(), randomStarts, batch, #tokens - context)
  local positions = starts + state.makeOn(tokens:device(), oa.arange, context)
  local shape = { batch, context }
  return tokens:gather(positions):reshape(shape):cast "i32", tokens:gather(positions + 1):reshape(shape):cast "i32"
end

---A file may have too many tokens for "i32", so its starts are Lua numbers, of 48 random bits each.
---@param file oa.data.TokenFile
---@param batch integer
---@param context integer
---@return oa.Matrix inputs
---@return oa.Matrix targets
local function drawFromFile(file, batch, context)
  local inputStarts, targetStarts = {}, {}
  for row, halves in ipairs(state.makeOn("cpu", oa.rand, { batch, 2 }):toTable()) do
    inputStarts[row] = math.floor((halves[1] + halves[2] / FAIR_LIMIT) * (file:size() - context))
    targetStarts[row] = inputStarts[row] + 1
  end
  return tokenFiles.readRows(file, inputStarts, context), tokenFiles.readRows(file, targetStarts, context)
end

---Windows at random places, drawn from the generator that checkpoints save.
---@param tokens oa.Matrix|oa.data.TokenFile `[count]`
---@param batch integer
---@param context integer
---@return oa.Matrix inputs "i32" `[batch, context]`
---@return oa.Matrix targets the token after each input
function windows.random(tokens, batch, context, ...)
  options.noMore("data.randomWindows", 3, ...)
  checkArguments("data.randomWindows", tokens, batch, context)
  local count, isFile = tokens:size(), tokenFiles.isFile(tokens)
  if count <= context then
    raise(("data.randomWindows: a context of %d needs %d tokens or more, got %d"):format(context, context + 1, count))
  elseif count > MAX_TOKENS and not isFile then
    raise(("data.randomWindows: a matrix may have %d tokens, got %d; use data.tokens"):format(MAX_TOKENS, count))
  end
  return oa.scope(isFile and drawFromFile or drawWindows, tokens, batch, context)
end

---@param tokens oa.Matrix|oa.data.TokenFile
---@param start integer
---@param rows integer
---@param length integer
---@return oa.Matrix "i32" `[rows, length]`
local function rowsFrom(tokens, start, rows, length)
  local count = rows * length
  local ids = tokenFiles.isFile(tokens) and tokens:read(start, count) or tokens:subscript { { start, start + count } }
  return ids:cast("i32"):reshape { rows, length }
end

---Iterates over inputs and targets in which every token but the first is a target exactly once. The last batches are
---smaller: first in rows, and then one shorter window.
---@param tokens oa.Matrix|oa.data.TokenFile `[count]`
---@param batch integer
---@param context integer
---@return fun(): oa.Matrix?, oa.Matrix?
function windows.consecutive(tokens, batch, context, ...)
  options.noMore("data.windows", 3, ...)
  checkArguments("data.windows", tokens, batch, context)
  local done = 0
  return function()
    native.forbidRepeat() -- A replay would give this same batch again.
    local remaining = tokens:size() - 1 - done
    if remaining < 1 then
      return nil
    end
    local length = math.min(context, remaining)
    local rows = math.min(batch, math.floor(remaining / length))
    local start = done
    done = done + rows * length
    return rowsFrom(tokens, start, rows, length), rowsFrom(tokens, start + 1, rows, length)
  end
end

return windows
