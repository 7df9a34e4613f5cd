-- Suggests the name that was meant. A missing name stays nil, as feature tests need; the hint comes with the error
-- that using it causes, from the failing code's text and the values of its variables.

local names = require "oa.binary.names"
local fileKind = require("oa.native.files").kind
local typed = require "oa.binary.typed"

local hints = {}

-- PyTorch's and NumPy's names for what is spelled quite differently here.
local SYNONYMS = {
  tensor = "matrix", Tensor = "matrix", array = "matrix", item = "scalar", tolist = "toTable", clone = "copy",
  cat = "concat", view = "reshape", numel = "size", mm = "matmul", manual_seed = "setRngSeed",
  amax = "reduceMax", amin = "reduceMin", prod = "reduceProd", maeLoss = "l1Loss",
  argmin = "argMinAlong", dim = "shape", clip = "clamp", argwhere = "nonzero",
  arcsin = "asin", arccos = "acos", arctan = "atan", arctan2 = "atan2", arctanh = "atanh",
  add_ = "addInPlace", sub_ = "subInPlace", mul_ = "mulInPlace", div_ = "divInPlace", fill_ = "fillInPlace",
  copy_ = "assign", smoothL1Loss = "huberLoss", smooth_l1_loss = "huberLoss",
}

-- What to write for a name of PyTorch's that has no counterpart, by that name in small letters without "_".
-- The advice is for a table that holds the name `beside`.
local RECIPES = {
  randnlike = { beside = "philoxNormal", "write oa.philoxNormal(x)" },
  randlike = { beside = "philoxUniform", "write oa.philoxUniform(x)" },
  fulllike = { beside = "zerosLike", "write oa.full(x:shape(), value, x:dtype())" },
  square = { beside = "power", "write x ^ 2" },
  chunk = { beside = "unstack", "write x:split(sizes, dim), with the size of each piece" },
  expandas = { beside = "expand", "write x:expand(other:shape())" },
  unflatten = { beside = "Flatten", "call x:reshape(shape) in the forward of a module of your own" },
  namedmodules = { beside = "modules", "modules() lists them without names, and namedParameters() has the paths" },
  children = { beside = "modules", "modules() lists this module and all below it; a Sequential's are its array" },
}

-- Names of things that we lack, which happen to be one slip from a name of ours.
local LOOKALIKES = { isnat = true }

---The candidate that `name` is another name or a misspelling of, and so means the same.
---@param name string
---@param candidates string[]
---@return string?
function hints.likely(name, candidates)
  local meant = require("oa.options").meant
  local synonym = SYNONYMS[name] and meant(SYNONYMS[name], candidates)
  -- PyTorch ends the name of an op that works in place with "_".
  if synonym or LOOKALIKES[name] or name:find "_$" then return synonym end
  for _, candidate in ipairs(meant(name, candidates) == nil and name:find "%l%l%l%l%l$" and candidates or {}) do
    if candidate:sub(1, -2) == name:sub(1, -2) then return candidate end -- a slip in the last letter of a word
  end
  return meant(name, candidates)
end

---The end of a hint about a name that is none of the candidates.
---@param name string
---@param candidates string[]
---@param prefix string goes before a name that is suggested
---@return string?
local function advice(name, candidates, prefix)
  local recipe = RECIPES[name:lower():gsub("_(.)", "%1")]
  for _, candidate in ipairs(recipe and candidates or {}) do
    if candidate == recipe.beside then return recipe[1] end
  end
  local meant = hints.likely(name, candidates)
  return meant and meant ~= name and ("did you mean %s%s?"):format(prefix, meant) or nil
end

---Mends the first name of a path such as `oa.nn.linear` that finds nothing.
---@param path string
---@param lookUp fun(name: string): any
---@return string? hint
function hints.forPath(path, lookUp)
  local reached = path:match("^[^.:]*")
  for separator, name, subscripts in path:gmatch("([.:])([%w_]*)([^.:]*)") do
    local owner = names.follow(reached, lookUp)
    if owner ~= nil and names.get(owner, name) == nil then
      local words = advice(name, names.of(owner), reached .. separator)
      return words and ("%s is nil; %s"):format(reached .. separator .. name, words)
    end
    reached = reached .. separator .. name .. subscripts
  end
  return nil
end

---The innermost functions on the stack that are the user's, each with its text and its variables.
---@return {text: string, variables: table<string, any>}[]
local function userFrames()
  local frames = {}
  for level = 2, 20 do
    local info = debug.getinfo(level, "Sfu")
    if not info then break end
    local path = info.source:match("^@(.+)")
    local file <close> = path and fileKind(path) == "file" and io.open(path, "rb") or nil -- a pipe could block
    local text, variables = file and file:read("a") or typed[info.source], {}
    for position = 1, info.nups do
      local name, value = debug.getupvalue(info.func, position)
      variables[name] = value
    end
    for position = 1, math.huge do
      local name, value = debug.getlocal(level, position)
      if not name then break end
      variables[name] = value
    end
    frames[#frames + 1] = text and { text = text, variables = variables }
  end
  return frames
end

---For a message handler: adds a hint to the error of using a field or method that does not exist.
---@param problem any
---@return any
function hints.explain(problem)
  if type(problem) ~= "string" then return problem end
  local kind, name = problem:match("a nil value %((%a+) '([%w_]+)'%)$")
  if kind ~= "field" and kind ~= "method" then return problem end
  for _, frame in ipairs(userFrames()) do
    local function lookUp(variable) return frame.variables[variable] or rawget(_G, variable) end
    local text = frame.text:gsub("require%s*%(%s*[\"']oa[\"']%s*%)", "_oa")
    frame.variables._oa = package.loaded.oa
    for at, separator in text:gmatch("()([.:])" .. name .. "%f[^%w_]") do
      local owner = names.pathAtEnd(text:sub(math.max(1, at - 200), at - 1))
      local hint = owner and hints.forPath(owner .. separator .. name, lookUp)
      if hint then return problem .. "\n" .. hint:gsub("%f[%w_]_oa%f[.]", "oa") end
    end
    if text:find("[)}]%s*:" .. name .. "%f[^%w_]") then -- The result of a call is gone, but most are matrices.
      local methods = require("oa.native").methods
      local words = not methods[name] and advice(name, names.of(methods), ":")
      if words then return ("%s\nif that is a matrix, %s"):format(problem, words) end
    end
  end
  return problem
end

return hints
