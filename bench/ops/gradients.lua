-- A loss on a gradient. ../rows.lua says what a row holds.
local oa = require "oa"

---@type bench.Row[]
return {
  {
    name = "grad",
    differentiates = true,
    inputs = { { 256, 128 }, { 128, 128 } },
    lua = function(x, w)
      return oa.grad(oa.linear(oa.linear(x, w):tanh(), w):tanh():sum(), { x }, { createGraph = true })[1]
    end,
    python = "lambda x, w: "
      .. "torch.autograd.grad(F.linear(F.linear(x, w).tanh(), w).tanh().sum(), x, create_graph=True)[0]",
  },
}
