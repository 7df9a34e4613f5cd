-- What an assignment to a module's field does: it takes effect or is refused. Private to the library.
--
-- Lua reports an assignment only for a key that a table lacks. A module's mode, settings, parameters and buffers are
-- therefore kept in a second table, its record's `held`, which it reads through `__index`. Other fields are its own.

local oa = require "oa"
local exact = require "oa.nn.exact"
local native = require "oa.native"
local options = require "oa.options"
local tree = require "oa.nn.tree"

local isCallable, raise, roles, records = native.isCallable, native.raise, tree.roles, tree.records

local fields = {}

---In place of a rule: only the constructor can give this field a value.
local FIXED = {}

---@param names string between spaces
---@return table<string, table>
local function fixed(names)
  local rules = {}
  for name in names:gmatch "%S+" do
    rules[name] = FIXED
  end
  return rules
end

---What PyTorch's layers call their sizes and switches. No built-in class reads a field of such a name.
local FOREIGN = fixed [[in_features out_features in_channels out_channels kernel_size padding_mode padding_idx ceil_mode
  scale_factor align_corners affine track_running_stats input_size hidden_size batch_first nonlinearity embed_dim
  norm_first inplace requires_grad requiresGrad device dtype max_norm norm_type scale_grad_by_freq sparse return_indices
  divisor_override elementwise_affine normalized_shape num_features num_embeddings embedding_dim proj_size add_bias_kv
  add_zero_attn kdim vdim dim_feedforward layer_norm_eps nhead recompute_scale_factor]]

---For each built-in class, the rule of each field that means something to it.
---@type table<table, table<string, table>>
local declarations = setmetatable({}, { __mode = "k" })

---The rule for a parameter that may be added later, such as a bias.
fields.parameter = options.kind("a result of nn.parameter", function(value) return roles[value] == "parameter" end)()

---Says which fields of a built-in class may change, and which may not.
---@param class table
---@param changeable table<string, oa.options.Rule> the settings that `forward` reads at each call
---@param others? string between spaces: the constructor's other arguments and options, and what it derives from them
function fields.declare(class, changeable, others)
  declarations[class] = fixed(others or "")
  for name, rule in pairs(changeable) do
    declarations[class][name] = rule
  end
end

---For a class that has rules of its own, a function of a new field's module, key and value, which may raise.
---@type table<table, function>
fields.checks = {}

---@param class? table
---@return table<string, table>
function fields.rulesOf(class)
  return class and (declarations[class] or fields.rulesOf(getmetatable(class).__index)) or {}
end

---The `__index` of a module. A setting whose rule has `read` and `write` lives in a matrix of the module, so that
---captured steps follow it and checkpoints hold it.
---@param held table
---@param rules table<string, table>
---@return table|function
function fields.indexOf(held, rules)
  for _, rule in next, rules do
    if rule.read then
      return function(module, key)
        local read = rules[key] and rules[key].read
        return read and read(module) or held[key]
      end
    end
  end
  return held
end

---@param module oa.nn.Module
---@param format string
---@param ... any
local function refuse(module, format, ...)
  raise(tree.nameOf(module) .. ": " .. format:format(...))
end

---What takes the place of a parameter or a buffer. As in PyTorch, any matrix becomes a buffer, but not a parameter.
---@param module oa.nn.Module
---@param key string
---@param old oa.Matrix
---@param value any
---@return any
local function successor(module, key, old, value)
  local isBuffer = roles[old] == "buffer" or roles[old] == "constant"
  if value == nil or roles[value] then
    return value
  elseif isBuffer then
    return tree.mark(("%s.%s"):format(tree.nameOf(module), key), value, roles[old])
  elseif oa.isMatrix(value) or getmetatable(value) ~= getmetatable(old) then
    refuse(module, "%s is a parameter, but %s would not be trained; assign nn.parameter(m), or copy values in with "
      .. "oa.noGrad(oa.assign, p, m), or assign nil first", key, options.show(value))
  end
  roles[value:keep()] = "quantized"
  return value
end

---A setting's new value, as the module keeps it. One that the constructor left out has no use in this module.
---@param module oa.nn.Module
---@param key string
---@param rule table
---@param value any
---@return any
local function setting(module, key, rule, value)
  local record = records[module]
  local old = record.held[key]
  if value == old or (old == nil and record.building) then
    return value
  elseif rule == FIXED or (old == nil and rule ~= fields.parameter) then
    refuse(module, "%s = %s would have no effect; only the constructor's arguments set that", key, options.show(value))
  end
  local withoutDefault = options.kind(rule.expected, rule.accepts, rule.convert)()
  return options.argument(tree.nameOf(module), key, value, withoutDefault)
end

---A new field on an instance of a built-in class may be a note of the user's, unless it is spelled like a setting.
---@param module oa.nn.Module
---@param key string
local function refuseMisspelling(module, key)
  local rules = records[module].rules
  local meant = options.meant(key, options.sortedKeys(rules))
  if meant or FOREIGN[key:gsub("%u", "_%0"):lower()] and not module[1] then -- A Sequential has no sizes or switches.
    local hint = meant and rules[meant] ~= FIXED and 'did you mean "%s"?' or "only the constructor's arguments set that"
    refuse(module, "a field named %s would have no effect; %s", key, hint:format(meant))
  end
end

---The `__newindex` of modules.
---@param module oa.nn.Module
---@param key any
---@param value any
function fields.assign(module, key, value)
  local record = records[module]
  if key == "training" then
    tree.train(module, options.argument("nn.Module", "training", value, options.boolean(true)))
    return
  elseif record.rules[key] and record.rules[key].write then
    record.rules[key].write(module, options.argument(tree.nameOf(module), key, value, record.rules[key]))
    return
  elseif fields.checks[record.class] then
    fields.checks[record.class](module, key, value)
  end
  local old, rule = record.held[key], record.rules[key] or record.builtIn and FOREIGN[key]
  if tree.FREE_NAMES[key] and exact.isBuiltIn(old) then -- The field is new, and hides the method.
    old = nil
    rawset(record.held, key, false) -- So `if self.apply then` fails while the field is nil.
    native.countAssignment()
  elseif tree.FREE_NAMES[key] and old == false then
    old = nil
  end
  local isPart = type(value) == "table" and rule == FIXED and record.building
  local holder = record.held
  if roles[old] then
    value = successor(module, key, old, value)
  elseif rule == FIXED and (isCallable(old) or isPart and records[value]) then -- An option's layer, such as `dropout`.
    if not isCallable(value) then
      refuse(module, "%s is a layer; assign another, or set a field of it, instead of %s", key, options.show(value))
    end
  elseif rule and not isPart then
    value = setting(module, key, rule, value)
  elseif not (roles[value] and type(key) == "string") then
    holder = module
    if key == "forward" and type(value) == "function" then
      value = exact.guard(key, value, key)
    elseif record.builtIn and not record.building and type(key) == "string" and not records[value] then
      refuseMisspelling(module, key)
    end
  end
  if old == nil then
    record.assigned = record.assigned + 1
    record.ranks[key] = record.assigned
  end
  if holder == record.held then
    native.countAssignment() -- so that a captured step need not look there at each call
  end
  if not record.building and (key == "forward" or key == "weight" or key == "bias") then
    tree.rewirings = tree.rewirings + 1
  end
  rawset(holder, key, value)
end

---A built-in model's `config` says how it was built. Its keys become fixed fields, and a call refuses a changed one.
---@param model oa.nn.Module|table
function fields.fixConfig(model)
  local config, rules, metatable = model.config, {}, getmetatable(model)
  local watched = {}
  local function watch(holder, key, name)
    watched[#watched + 1] = { holder = holder, key = key, value = holder[key], name = name }
  end
  for _, source in ipairs { config, model.schema or {} } do
    for name in pairs(source) do
      -- A field that the constructor has assigned, if only nil, stays the model's own.
      rules[name] = model[name] == nil and not records[model].ranks[name] and FIXED or nil
      watch(config, name, name)
      for position = 1, type(config[name]) == "table" and #config[name] + 1 or 0 do
        watch(config[name], position, name)
      end
    end
  end
  records[model].rules = rules
  local function checkConfig(self)
    for index = 1, #watched do
      local place = watched[index]
      if place.holder[place.key] ~= place.value then
        refuse(self, "changing config.%s has no effect; build a new model, and load this one's state dict", place.name)
      end
    end
  end
  records[model].checkConfig = checkConfig
  local call = metatable.__call
  function metatable.__call(self, ...)
    checkConfig(self)
    return call(self, ...)
  end
end

return fields
