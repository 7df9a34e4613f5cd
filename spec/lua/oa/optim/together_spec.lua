-- All parameters of a group share one launch. Each must still move as it would alone.
local oa = require "oa"
local nn, optim = oa.nn, oa.optim

-- More of them than one dispatch holds, empty ones at both ends, and sizes on both sides of a piece.
local function parametersOn(device)
  oa.setRngSeed(5)
  local sizes, parameters = { 0, 1023, 1024, 1025, 9001 }, {}
  for index = 1, 270 do sizes[#sizes + 1] = index % 5 end
  for index, size in ipairs(sizes) do
    parameters[index] = nn.parameter(oa.randN({ size }):cast(index % 7 == 3 and "bf16" or "f32"):to(device))
  end
  return parameters
end

local function giveGradients(parameters, skipEvery)
  for index, parameter in ipairs(parameters) do
    parameter:zeroGrad()
    if index % skipEvery ~= 0 then parameter:backward(parameter:detach()) end
  end
end

for _, device in ipairs(oa.devices()) do
  describe("many parameters on " .. device.name, function()
    it("move as each would alone, though they have taken different numbers of steps", function()
      local together, apart = parametersOn(device.name), parametersOn(device.name)
      local optimizer, own = optim.AdamW(together, { lr = 0.1 }), {}
      for index, parameter in ipairs(apart) do own[index] = optim.AdamW({ parameter }, { lr = 0.1 }) end
      for _, skipEvery in ipairs { 2, 1000 } do
        giveGradients(together, skipEvery)
        giveGradients(apart, skipEvery)
        optimizer:step()
        for _, single in ipairs(own) do single:step() end
      end
      for index, parameter in ipairs(together) do assert.same(apart[index]:copyToHost(), parameter:copyToHost()) end
    end)

    it("are clipped by their joint norm", function()
      local parameters, squares = parametersOn(device.name), 0
      giveGradients(parameters, 1000)
      for _, parameter in ipairs(parameters) do
        for _, value in ipairs(parameter:toTable()) do squares = squares + value * value end
      end
      assert.near(math.sqrt(squares), optim.clipGradNorm(parameters, 1):scalar(), 1e-4)
      local last = parameters[#parameters - 1]
      assert.near(last:at(3) / math.sqrt(squares), last:grad():at(3), 1e-7)
    end)

    it("take one launch", function()
      local parameters = { table.unpack(parametersOn(device.name), 2) }
      local optimizer = optim.Adam(parameters)
      giveGradients(parameters, 1000)
      optimizer:step()
      local report = oa.profile(optimizer.step, optimizer)
      assert.same({ 1, "update", 1 }, { #report, report[1].kernel, report[1].calls })
    end)

    it("are moved in turn where they share elements", function()
      local shared = oa.zeros({ 50000 }):to(device.name)
      local parameters = { shared:detach():requiresGrad(true), shared:detach():requiresGrad(true) }
      for _, parameter in ipairs(parameters) do parameter:backward(oa.ones({ 50000 }):to(device.name)) end
      local report = oa.profile(function() optim.SGD(parameters, { lr = 1 }):step() end)
      for _, row in ipairs(report) do assert(row.kernel ~= "update" or row.calls == 2) end
      assert.same({ -2, -2 }, { shared:min():scalar(), shared:max():scalar() })
    end)
  end)
end
