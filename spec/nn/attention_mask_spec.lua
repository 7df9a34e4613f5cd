local oa = require "oa"
local support = require "spec.support"
local nn = oa.nn

describe("an attention mask that needs a gradient", function()
  it("is refused where it would silently get none", function()
    local block, x, bias = nn.TransformerBlock(2, 1), oa.randN { 1, 3, 2 }, nn.parameter(oa.randN { 3, 3 })
    support.assertFails(function() block(x, { mask = bias }) end, "attention_mask_spec.lua:", "no gradient")
    support.assertClose(block(x, { mask = bias:detach() }), oa.noGrad(block, x, { mask = bias }), 0)
  end)
end)
