-- A GPT as a user would write it from nn layers. gpt.py is its twin.
local oa = require "oa"
local nn = oa.nn

local Block = nn.Module:extend("Block")

function Block:init(shape)
  self.heads = shape.heads
  self.attentionNorm = nn.LayerNorm(shape.width)
  self.qkv = nn.Linear(shape.width, 3 * shape.width)
  self.projection = nn.Linear(shape.width, shape.width)
  self.mlp = nn.Sequential {
    nn.LayerNorm(shape.width),
    nn.Linear(shape.width, shape.hidden),
    nn.GELU(),
    nn.Linear(shape.hidden, shape.width),
  }
end

function Block:forward(x)
  local qkv = self.qkv(self.attentionNorm(x)):reshape { x:size(0), x:size(1), 3, self.heads, -1 }
  local q, k, v = table.unpack(qkv:permute({ 2, 0, 3, 1, 4 }):unstack()) -- each [B, heads, S, D]
  local attended = oa.attention(q, k, v, { causal = true }):permute({ 0, 2, 1, 3 }):reshape(x:shape())
  x = x + self.projection(attended)
  return x + self.mlp(x)
end

local Gpt = nn.Module:extend("Gpt")

function Gpt:init(shape)
  self.tokens = nn.Embedding(shape.vocabulary, shape.width)
  self.positions = nn.Embedding(shape.context, shape.width)
  self.blocks = {}
  for i = 1, shape.blocks do self.blocks[i] = Block(shape) end
  self.norm = nn.LayerNorm(shape.width)
  self.head = nn.Linear(shape.width, shape.vocabulary)
end

function Gpt:forward(ids)
  local x = self.tokens(ids) + self.positions(oa.arange(ids:size(1)))
  for _, block in ipairs(self.blocks) do x = block(x) end
  return self.head(self.norm(x))
end

---The multiply-adds of one token's forward pass. It attends to half of the context on average.
---@param shape bench.Shape
---@param mlpWork number those of one block's MLP
---@return number
function Gpt.work(shape, mlpWork)
  return shape.blocks * ((4 * shape.width + shape.context) * shape.width + mlpWork) + shape.width * shape.vocabulary
end

return Gpt
