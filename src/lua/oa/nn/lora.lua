-- Low-rank adaptation: fine-tuning through small layers beside frozen ones. The field names are those of PEFT.

local oa = require "oa"
local Dropout = require("oa.nn.dropout").Dropout
local Linear = require("oa.nn.linear").Linear
local Module = require("oa.nn.module").Module
local fields = require "oa.nn.fields"
local native = require "oa.native"
local options = require "oa.options"
local sources = require "oa.sources"
local state = require "oa.state"
local tree = require "oa.nn.tree"

local raise = native.raise
local makeOn = state.makeOn --[[@as function]]

local FORMAT = "oa-lora-1"

---A frozen linear layer and a trained correction of low rank: `base_layer(x) + lora_B(lora_A(x)) * alpha / rank`.
---@class oa.nn.LoRA: oa.nn.Module
---@field base_layer oa.nn.Linear
---@field dropout oa.nn.Dropout
---@field lora_A oa.nn.Linear
---@field lora_B oa.nn.Linear
---@field alpha number
local LoRA = Module:extend "LoRA"

---@class oa.nn.LoRAOptions
---@field rank? integer
---@field alpha? number `rank` by default
---@field dropout? number on the input of the correction

local schema = options.declare("nn.LoRA", {
  rank = options.count(8),
  alpha = options.positive(),
  dropout = options.fraction(0),
})
local applySchema = options.declare("nn.LoRA.apply", {
  rank = schema.rank,
  alpha = schema.alpha,
  dropout = schema.dropout,
  targets = options.array(),
})
fields.declare(LoRA, { alpha = schema.alpha }, "rank scaling")

---@param Class table
---@param value any
---@return boolean
local function isInstance(Class, value)
  return tree.records[value] ~= nil and tree.records[value].class == Class
end

local linearRule = options.kind("an nn.Linear", function(value) return isInstance(Linear, value) end)()

---@param module oa.nn.Module
local function freeze(module)
  for _, parameter in ipairs(module:parameters()) do
    parameter:requiresGrad(false)
    native.outdateRecordings(parameter) -- A step that was captured before knows no adapter.
  end
end

---Freezes the layer, whose weight may be quantized. The correction starts at zero.
---@param layer oa.nn.Linear
---@param given? oa.nn.LoRAOptions
function LoRA:init(layer, given)
  local weight = options.argument("nn.LoRA", "the layer", layer, linearRule).weight
  local settings = options.check("nn.LoRA", given, schema)
  self.alpha = settings.alpha or settings.rank
  self.base_layer = layer
  self.dropout = Dropout(settings.dropout)
  self.lora_A = makeOn(weight:device(), Linear, weight:size(1), settings.rank, { bias = false })
  self.lora_B = makeOn(weight:device(), Linear, settings.rank, weight:size(0), { bias = false })
  oa.noGrad(oa.fillInPlace, self.lora_B.weight, 0)
  freeze(layer)
  self:train(layer.training)
end

---@param x oa.Matrix
---@return oa.Matrix
function LoRA:forward(x)
  local narrow = self.lora_A(self.dropout(x))
  return self.base_layer(x) + self.lora_B(narrow * (self.alpha / narrow:size(-1)))
end

---Where a module holds a linear layer.
---@class oa.nn.LoRAPlace
---@field path string
---@field layer oa.nn.Linear
---@field holder table
---@field key string|integer

---@param caller string
---@param model oa.nn.Module
---@return oa.nn.LoRAPlace[]
local function linearLayers(caller, model)
  local places = {}
  tree.walk(options.argument(caller, "the model", model, tree.moduleRule), function(path, value, _, holder, key)
    if isInstance(LoRA, value) then
      raise(("%s: the model has an adapter already, at %s"):format(caller, path))
    elseif isInstance(Linear, value) then
      places[#places + 1] = { path = path, layer = value, holder = holder, key = key }
    end
  end)
  return places
end

---@param places oa.nn.LoRAPlace[]
---@param targets string[]
---@return oa.nn.LoRAPlace[]
local function named(places, targets)
  local chosen, wanted, met = {}, {}, {}
  for _, target in ipairs(targets) do
    wanted[options.argument("nn.LoRA.apply", "a target", target, options.string())] = true
  end
  for _, place in ipairs(places) do
    local name = place.path:match "[^.]*$"
    met[name], met[place.path] = true, true
    chosen[#chosen + 1] = (wanted[name] or wanted[place.path]) and place or nil
  end
  for _, target in ipairs(targets) do
    if not met[target] then
      local nearest = options.meant(target, options.sortedKeys(met))
      local hint = nearest and ('; did you mean "%s"?'):format(nearest) or ""
      raise(('nn.LoRA.apply: the model has no nn.Linear named "%s"%s'):format(target, hint))
    end
  end
  return chosen
end

---A layer that the model holds in several places gets one adapter for all.
---@param place oa.nn.LoRAPlace
---@param settings oa.nn.LoRAOptions
---@param adapters table<oa.nn.Linear, oa.nn.LoRA> those made so far
---@param parameters oa.Matrix[] receives the new ones
---@return oa.nn.LoRA
local function wrap(place, settings, adapters, parameters)
  local adapter = adapters[place.layer]
  if not adapter then
    adapter = LoRA(place.layer, settings)
    table.insert(parameters, adapter.lora_A.weight)
    table.insert(parameters, adapter.lora_B.weight)
  end
  adapters[place.layer], place.holder[place.key] = adapter, adapter
  return adapter
end

---Freezes a model and puts a LoRA in the place of its linear layers: all, or those whose name or path is in `targets`.
---A layer that the model holds in several places gets one adapter. `alpha` is `rank` by default.
---@param model oa.nn.Module
---@param given? {rank?: integer, alpha?: number, dropout?: number, targets?: string[]}
---@return oa.Matrix[] parameters the new ones, for an optimizer
function LoRA.apply(model, given, ...)
  if native.isCallable(given) then -- This hides the method that every module has, as in `adapter:apply(fn)`.
    return Module.apply(model, given --[[@as function]], ...) --[[@as any]]
  end
  options.noMore("nn.LoRA.apply", 2, ...)
  local settings = options.check("nn.LoRA.apply", given, applySchema)
  local places = linearLayers("nn.LoRA.apply", model)
  places = settings.targets and named(places, settings.targets) or places
  if #places == 0 then
    raise "nn.LoRA.apply: there is no nn.Linear to adapt"
  end
  freeze(model)
  local adapters, parameters = {}, {}
  for _, place in ipairs(places) do
    wrap(place, { rank = settings.rank, alpha = settings.alpha, dropout = settings.dropout }, adapters, parameters)
  end
  return parameters
end

---Some files store a layer's outputs in another order than its publisher's. Such a layer has `rowOrder`, the
---publisher's index of each of its rows. Adapters are saved in the publisher's order, so that they serve every form.
---@param layer oa.nn.Linear
---@return oa.Matrix `[outputs]`
local function rowOrder(layer)
  return (layer.rowOrder or oa.arange(layer.weight:size(0))):to "cpu"
end

---Writes the corrections of a model's LoRA layers, and nothing else, as safetensors.
---@param model oa.nn.Module
---@param path string
function LoRA.save(model, path, ...)
  options.noMore("nn.LoRA.save", 2, ...)
  local matrices, metadata = {}, { format = FORMAT }
  tree.walk(options.argument("nn.LoRA.save", "the model", model, tree.moduleRule), function(name, value)
    if isInstance(LoRA, value) then
      local b = value.lora_B.weight:detach():to "cpu"
      matrices[name .. ".lora_A.weight"] = value.lora_A.weight:detach()
      matrices[name .. ".lora_B.weight"] = b:gather(rowOrder(value.base_layer):argsort())
      matrices[name .. ".alpha"] = oa.matrix { value.alpha }
      matrices[name .. ".dropout"] = value.dropout.p > 0 and oa.matrix { value.dropout.p } or nil
    end
  end)
  if not next(matrices) then
    raise "nn.LoRA.save: the model has no LoRA layer"
  end
  oa.save(path, matrices, metadata)
end

---@param matrix? oa.Matrix
---@param rule oa.options.Rule
---@return number?
local function settingIn(matrix, rule)
  local value = options.hasShape(matrix, { 1 }) and matrix --[[@as oa.Matrix]]:scalar()
  return value and rule.accepts(value) and value or nil
end

---Takes a layer's correction out of `matrices`.
---@param origin string the source's name
---@param matrices table<string, oa.Matrix>
---@param place oa.nn.LoRAPlace
---@return {place: oa.nn.LoRAPlace, a: oa.Matrix, b: oa.Matrix, settings: oa.nn.LoRAOptions}?
local function takeCorrection(origin, matrices, place)
  local function take(suffix)
    local matrix = matrices[place.path .. suffix]
    matrices[place.path .. suffix] = nil
    return matrix
  end
  local a, b, alpha, dropout = take ".lora_A.weight", take ".lora_B.weight", take ".alpha", take ".dropout"
  if not (a or b or alpha or dropout) then
    return nil
  end
  local rank, shape = a and #a or 0, place.layer.weight:shape()
  if not (options.hasShape(a, { rank, shape[2] }) and options.hasShape(b, { shape[1], rank })) then
    local message = "nn.LoRA.load: %s is for another model: %s is %s, but lora_A is %s and lora_B is %s"
    raise(message:format(origin, place.path, options.showShape(shape), options.show(a), options.show(b)))
  end
  local settings = { rank = rank, alpha = settingIn(alpha, schema.alpha), dropout = settingIn(dropout, schema.dropout) }
  if rank == 0 or not settings.alpha or (dropout and not settings.dropout) then
    raise(("nn.LoRA.load: %s has no valid rank, alpha and dropout for %s"):format(origin, place.path))
  end
  return { place = place, a = a, b = b, settings = settings }
end

---Whether two corrections can be one adapter.
---@param one {a: oa.Matrix, b: oa.Matrix, settings: oa.nn.LoRAOptions}
---@param other {a: oa.Matrix, b: oa.Matrix, settings: oa.nn.LoRAOptions}
---@return boolean
local function isSameCorrection(one, other)
  return one.settings.alpha == other.settings.alpha
    and one.settings.dropout == other.settings.dropout
    and one.a:copyToHost() == other.a:copyToHost()
    and one.b:copyToHost() == other.b:copyToHost()
end

---Freezes a model and gives it the LoRA layers that `LoRA.save` wrote. A refusal changes nothing.
---@param model oa.nn.Module
---@param source oa.data.Source
---@return oa.Matrix[] parameters the new ones, to train further
function LoRA.load(model, source, ...)
  options.noMore("nn.LoRA.load", 2, ...)
  local matrices, metadata = sources.load("nn.LoRA.load", source)
  local origin = sources.name(source)
  if not (metadata and metadata.format == FORMAT) then
    raise(("nn.LoRA.load: %s is not an adapter that nn.LoRA.save wrote"):format(origin))
  end
  for _, key in ipairs(options.sortedKeys(metadata)) do
    if key ~= "format" then
      raise(("nn.LoRA.load: %s has the setting %s, which is not supported"):format(origin, options.show(key)))
    end
  end
  local corrections, byLayer = {}, {}
  for _, place in ipairs(linearLayers("nn.LoRA.load", model)) do
    local correction, earlier = takeCorrection(origin, matrices, place), byLayer[place.layer]
    if correction and earlier and not isSameCorrection(correction, earlier) then
      local message = "nn.LoRA.load: %s is for another model: in this one %s and %s are one layer"
      raise(message:format(origin, earlier.place.path, place.path))
    end
    corrections[#corrections + 1], byLayer[place.layer] = correction, earlier or correction
  end
  if next(matrices) then
    local unused = options.sortedKeys(matrices)[1]
    raise(("nn.LoRA.load: %s is for another model: this one has no place for %s"):format(origin, unused))
  end
  freeze(model)
  local adapters, parameters = {}, {}
  for _, correction in ipairs(corrections) do
    local place = correction.place
    local adapter = wrap(place, correction.settings, adapters, parameters)
    state.restore(adapter.lora_A.weight, correction.a)
    state.restore(adapter.lora_B.weight, correction.b:gather(rowOrder(place.layer)))
  end
  return parameters
end

return { LoRA = LoRA }
