-- Times what llama-bench does, in this process, for llama.lua: one prompt, or tokens decoded one by one from an empty
-- cache, without sampling. Usage: oa-lua bench/llama_turn.lua FILE THREADS prompt|decoding TOKENS REPETITIONS
local oa = require "oa"

local file, test = arg[1], arg[3]
local threads, tokens, repetitions = tonumber(arg[2]), tonumber(arg[4]), tonumber(arg[5])
oa.setThreads(threads)
local model, tokenizer = oa.models.fromPretrained(file)

---@return number seconds
local function run()
  local start, session, sequence = oa.clock(), model:newSession(tokens), {}
  local function read()
    local first = session:logitsAfter(sequence):at(0, 0)
    assert(first == first, "the model gave NaN")
  end
  for position = 1, tokens do
    sequence[position] = math.random(0, tokenizer.size - 1)
    if test == "decoding" or position == tokens then oa.scope(read) end
  end
  return oa.clock() - start
end

local seconds = 0
for repetition = 0, repetitions do
  local elapsed = run()
  seconds = seconds + (repetition > 0 and elapsed or 0) -- the first warms up
  collectgarbage() -- the session before the next one, as llama-bench has one cache
end
print(('"avg_ns": %.0f'):format(seconds / repetitions * 1e9))
