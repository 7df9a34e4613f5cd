-- oa.customOp: differentiable ops written in Lua.
local native = require "oa.native"
local options = require "oa.options"
local state = require "oa.state"

local isMatrix, isPlainTable = native.isMatrix, options.isPlainTable

local isCallable = options.kind("a function", native.isCallable)
local DEFINITION = { forward = options.required(isCallable()), backward = options.required(isCallable()) }

---@param format string
---@param ... any
local function fail(format, ...) native.raise("customOp: " .. format:format(...)) end

---@param value any
---@return boolean
local function needsGradient(value) return isMatrix(value) and value:requiresGrad() end

---@param value any
---@return boolean
local function isFloatMatrix(value) return isMatrix(value) and value:dtype():find("f") ~= nil end

---What a gradient must match, without holding on to the matrix.
---@class oa.custom.Slot
---@field position integer among the arguments or the results
---@field shape integer[]
---@field dtype string
---@field device string

---@param values table as from table.pack
---@param accepts fun(value: any): boolean
---@return oa.Matrix[] matrices
---@return oa.custom.Slot[] slots
local function pick(values, accepts)
  local matrices, slots = {}, {}
  for position = 1, values.n do
    local m = values[position]
    if accepts(m) then
      matrices[#matrices + 1] = m
      slots[#matrices] = { position = position, shape = m:shape(), dtype = m:dtype(), device = m:device() }
    end
  end
  return matrices, slots
end

---@param arguments table as from table.pack
local function refuseHiddenInputs(arguments)
  for position = 1, arguments.n do
    for _, entry in next, isPlainTable(arguments[position]) and arguments[position] or {} do
      if needsGradient(entry) then
        fail("argument %d is a table with a matrix that needs a gradient; pass that matrix by itself", position)
      end
    end
  end
end

---Takes the matrices out of `context` and of the plain tables in it, which are replaced by copies. The graph holds them
---instead: it notices when they are overwritten, no scope releases them, and a saved result makes no cycle.
---@param context table
---@return oa.Matrix[] saved
---@return { owner: table, key: any }[] places
local function takeSaved(context)
  local saved, places = {}, {}
  local function withoutMatrices(source)
    local rest, countBefore = {}, #saved
    for key, value in next, source do
      if isMatrix(value) then
        saved[#saved + 1] = value
        places[#saved] = { owner = rest, key = key }
      else
        rest[key] = value
      end
    end
    return #saved > countBefore and rest or source
  end
  for key, value in next, context do
    if isMatrix(value) then
      saved[#saved + 1], context[key] = value, nil
      places[#saved] = { owner = context, key = key }
    elseif isPlainTable(value) then
      context[key] = withoutMatrices(value)
    end
  end
  return saved, places
end

---@param gradient any
---@param slot oa.custom.Slot
local function checkGradient(gradient, slot)
  if not (isFloatMatrix(gradient) and options.hasShape(gradient, slot.shape)) then
    local shape = options.showShape(slot.shape)
    fail("backward must return a float matrix of shape %s or nil for argument %d, got %s", shape, slot.position,
      options.show(gradient))
  elseif gradient:device() ~= slot.device then
    fail("argument %d is on %s, but backward returned its gradient on %s", slot.position, slot.device,
      gradient:device())
  end
end

---A function of its own, so that the rule captures no matrix.
---@param backward function
---@param context table
---@param places { owner: table, key: any }[]
---@param inputs oa.custom.Slot[]
---@param outputs oa.custom.Slot[]
---@return fun(arrived: oa.Matrix[], saved: oa.Matrix[]): oa.Matrix[]
local function ruleFor(backward, context, places, inputs, outputs)
  return function(arrived, saved)
    for i, place in ipairs(places) do place.owner[place.key] = saved[i] end
    local incoming, gradients = {}, {}
    for i, slot in ipairs(outputs) do
      incoming[slot.position] = arrived[i] or state.makeOn(slot.device, native.zeros, slot.shape, slot.dtype)
    end
    local count = outputs[#outputs].position
    local returned = table.pack(native.withGrad(backward, context, table.unpack(incoming, 1, count)))
    for i, slot in ipairs(inputs) do
      if slot.position > returned.n then
        fail("backward returned %d value(s), but argument %d needs a gradient or nil", returned.n, slot.position)
      end
      gradients[i] = returned[slot.position]
      if gradients[i] ~= nil then checkGradient(gradients[i], slot) end
    end
    return gradients
  end
end

---Defines an op from `forward(context, ...)` and `backward(context, ...)`. docs/matrices.md has the rules.
---@param definition { forward: function, backward: function }
---@return function op
local function customOp(definition)
  local settings = options.check("customOp", definition, DEFINITION)
  return function(...)
    local arguments, context = table.pack(...), {}
    if not native.isRecording() then return settings.forward(context, ...) end
    refuseHiddenInputs(arguments)
    local inputs, inputSlots = pick(arguments, needsGradient)
    local results = table.pack(native.noGrad(settings.forward, context, ...))
    local outputs, outputSlots = pick(results, isFloatMatrix)
    if #inputs > 0 then
      if #outputs == 0 then fail("forward must return a float matrix, got %s", options.show(results[1])) end
      local saved, places = takeSaved(context)
      local rule = ruleFor(settings.backward, context, places, inputSlots, outputSlots)
      for i, output in ipairs(native.customOp(outputs, inputs, saved, rule)) do
        results[outputSlots[i].position] = output
      end
    end
    return table.unpack(results, 1, results.n)
  end
end

return { customOp = customOp }
