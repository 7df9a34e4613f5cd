-- Batches for next-token prediction: windows of a token matrix, and the same windows one token later.

local oa = require "oa"
local options = require "oa.options"
local raise = require("oa.native").raise
local state = require "oa.state"

local windows = {}

local MAX_TOKENS = 0x7FFFFFFF
local FAIR_LIMIT, EXTRA_DRAWS = 0x1000000, 3
local INTEGER_DTYPES = { u8 = true, i32 = true, i64 = true }

local countRule = options.count()
local tokensRule = options.kind("an integer matrix of one dim", function(value)
  return oa.isMatrix(value) and INTEGER_DTYPES[value:dtype()] and #value:shape() == 1
end)()

---@param caller string
---@param tokens oa.Matrix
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

---Windows at random places, drawn on the tokens' device from the generator that checkpoints save.
---@param tokens oa.Matrix `[count]`
---@param batch integer
---@param context integer
---@return oa.Matrix inputs "i32" `[batch, context]`
---@return oa.Matrix targets the token after each input
function windows.random(tokens, batch, context)
  checkArguments("data.randomWindows", tokens, batch, context)
  if #tokens <= context or #tokens > MAX_TOKENS then
    local range = ("%d to %d tokens"):format(context + 1, MAX_TOKENS)
    raise(("data.randomWindows: a context of %d needs %s, got %d"):format(context, range, #tokens))
  end
  return oa.scope(drawWindows, tokens, batch, context)
end

---Iterates over inputs and targets in which every token but the first is a target exactly once. The last batches are
---smaller: first in rows, and then one shorter window.
---@param tokens oa.Matrix `[count]`
---@param batch integer
---@param context integer
---@return fun(): oa.Matrix?, oa.Matrix?
function windows.consecutive(tokens, batch, context)
  checkArguments("data.windows", tokens, batch, context)
  local done = 0
  return function()
    local remaining = #tokens - 1 - done
    if remaining < 1 then
      return nil
    end
    local length = math.min(context, remaining)
    local rows = math.min(batch, math.floor(remaining / length))
    local start = done
    done = done + rows * length
    local inputs, targets = tokens:subscript { { start, done } }, tokens:subscript { { start + 1, done + 1 } }
    return inputs:cast("i32"):reshape { rows, length }, targets:cast("i32"):reshape { rows, length }
  end
end

return windows
