-- oa.customOp: differentiable ops written in Lua.
local native = require "oa.native"
local options = require "oa.options"
local state = require "oa.state"

local isMatrix, isPlainTable = native.isMatrix, options.isPlainTable

local DEFINITION = { forward = options.required(options.callable()), backward = options.required(options.callable()) }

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

---Whether a plain table holds, at any depth, a float matrix that is cut off from the graph.
---@param value any
---@param seen table<table, true>
---@return boolean
local function holdsConstant(value, seen)
  if not isPlainTable(value) or seen[value] then return false end
  seen[value] = true
  for _, entry in next, value do
    if isFloatMatrix(entry) and not entry:requiresGrad() or holdsConstant(entry, seen) then return true end
  end
  return false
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

---What a forward pass did that its results do not show.
---@class oa.custom.Effects
---@field key integer the random generator's, when the pass began
---@field count integer the same
---@field draws integer how many seeds it took
---@field hidden? string the shape of a matrix that it used, which needs a gradient and is no argument

---Calls `backward`. If the forward pass drew random numbers it gets the same, so that it can repeat that pass.
---@param effects oa.custom.Effects
---@param backward function
---@param ... any
---@return table returned as from table.pack
local function runBackward(effects, backward, ...)
  local key, count, passes = native.progress()
  local repeats = effects.draws > 0
  if repeats then native.moveGenerator(effects.key, effects.count) end
  local returned = table.pack(pcall(native.withGrad, backward, ...))
  local _, reached, passesAfter = native.progress()
  if repeats then native.moveGenerator(key, count) end
  local draws = reached - effects.count
  if not returned[1] then
    error(returned[2], 0)
  elseif repeats and draws ~= 0 and draws ~= effects.draws then
    fail("forward made %d random draw(s) and backward %d; it must repeat all of them or none", effects.draws, draws)
  elseif effects.hidden and passesAfter == passes then
    fail("forward used a matrix of shape %s that needs a gradient and is no argument, such as a module's parameter; "
      .. "pass it as an argument, detach it, or let backward compute again and call backward", effects.hidden)
  end
  return table.pack(table.unpack(returned, 2, returned.n))
end

---A function of its own, so that the rule captures no matrix.
---@param backward function
---@param context table
---@param places { owner: table, key: any }[]
---@param inputs oa.custom.Slot[]
---@param outputs oa.custom.Slot[]
---@param effects oa.custom.Effects
---@return fun(arrived: oa.Matrix[], saved: oa.Matrix[]): oa.Matrix[]
local function ruleFor(backward, context, places, inputs, outputs, effects)
  return function(arrived, saved)
    for i, place in ipairs(places) do place.owner[place.key] = saved[i] end
    local incoming, gradients = {}, {}
    for i, slot in ipairs(outputs) do
      incoming[slot.position] = arrived[i] or state.makeOn(slot.device, native.zeros, slot.shape, slot.dtype)
    end
    local count = outputs[#outputs].position
    local returned = runBackward(effects, backward, context, table.unpack(incoming, 1, count))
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

---Defines an op that is differentiable by a rule of your own.
---- `forward(context, ...)` takes the call's arguments, runs as inside `oa.noGrad`, and returns one or more values.
---- `context` is a new table for each call. Its matrices outlive scopes, and must not be overwritten.
---- `backward(context, ...)` takes one gradient for each result. It returns one for each argument, or nil for none.
---@param definition { forward: function, backward: function }
---@return function op
local function customOp(definition, ...)
  options.noMore("customOp", 1, ...)
  local settings = options.check("customOp", definition, DEFINITION)
  return function(...)
    local arguments, context = table.pack(...), {}
    if not native.isTracking() then return settings.forward(context, ...) end
    refuseHiddenInputs(arguments)
    local inputs, inputSlots = pick(arguments, needsGradient)
    local watch, key, count = native.newWatch(inputs), native.progress()
    local results = table.pack(native.watched(watch, settings.forward, context, ...))
    local effects = { key = key, count = count, draws = select(2, native.progress()) - count }
    local outputs, outputSlots = pick(results, isFloatMatrix)
    local isTracked = #inputs > 0 or native.watchedShape(watch)
    for position = 1, isTracked and results.n or 0 do
      local result = results[position]
      if needsGradient(result) then -- To return a matrix is to use it.
        native.watched(watch, result.reshape, result, result:shape())
      elseif type(result) == "table" and holdsConstant(result, {}) then
        fail("result %d is a table with a float matrix, which would pass no gradient; return that by itself", position)
      end
    end
    effects.hidden = native.watchedShape(watch)
    if effects.hidden and #inputs == 0 and #outputs > 0 then -- A leaf of no use, so that backward is called at all.
      inputs[1] = state.makeOn(outputs[1]:device(), native.zeros, { 1 }):requiresGrad(true)
    end
    if #inputs > 0 then
      if #outputs == 0 then fail("forward must return a float matrix, got %s", options.show(results[1])) end
      local saved, places = takeSaved(context)
      local rule = ruleFor(settings.backward, context, places, inputSlots, outputSlots, effects)
      for i, output in ipairs(native.customOp(outputs, inputs, saved, rule, effects.hidden ~= nil)) do
        results[outputSlots[i].position] = output
      end
    end
    return table.unpack(results, 1, results.n)
  end
end

return { customOp = customOp }
