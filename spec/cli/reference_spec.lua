-- `help` and the editor annotations. `make lint` checks the annotations with lua-language-server itself.
local oa = require "oa"
local catalogue = require "oa.binary.reference.catalogue"
local conformance = require "spec.conformance"
local literal = require "spec.conformance.literal"
local natives = require "oa.binary.reference.natives"
local ops = require("oa.native").ops
local support = require "spec.support"

local function help(...)
  return (require "oa.binary.help"(...):gsub("\27%[%dm", ""):gsub("%s+", " "))
end

local function assertHolds(text, ...)
  for _, part in ipairs { ... } do assert.matches(part, text, 1, true) end
end

local function namesThat(isFaulty)
  local faulty = {}
  for _, entry in ipairs(catalogue.entries) do
    if isFaulty(entry) then faulty[#faulty + 1] = entry.name end
  end
  return faulty
end

describe("help", function()
  it("finds what takes an option", function()
    assertHolds(help "ceilMode", "oa.maxPool2d", "oa.nn.AvgPool1d")
  end)

  it("describes a module that computes a setting", function()
    assertHolds(help(oa.optim.EMA(oa.nn.PReLU())), "oa.optim.EMA(", "update(")
  end)

  it("gives an op's arguments, defaults and contract", function()
    assertHolds(help(oa.conv2d), "oa.conv2d(x, ", "dilation = 1)", "The convolution of images.", "[N, C, H, W]")
  end)

  it("gives a module's and an optimizer's options", function()
    assertHolds(help(oa.nn.Linear), "oa.nn.Linear(inputs, outputs, options?)", "bias = true")
    assertHolds(help(oa.nn.Conv2d), "(inputs, outputs, kernel, options?)", "stride = 1")
    assert.is_nil(help(oa.nn.Conv2d):find "outputPadding")
    assertHolds(help(oa.nn.ConvTranspose2d), "outputPadding = 0")
    assertHolds(help(oa.models.MoEGPT), "experts = 4 an integer of at least 1: in each block", "context = 64")
    assertHolds(help(oa.optim.AdamW), "oa.optim.AdamW(parameters, options?)", "betas = {0.9, 0.999}", "0.01")
  end)

  it("lists the methods of an object, and describes each", function()
    local model = oa.nn.Linear(1, 1)
    local optimizer = oa.optim.SGD(model:parameters())
    assertHolds(help(model), "oa.nn.Linear(", "stateDict()")
    assertHolds(help(optimizer), "setLr(lr)")
    assertHolds(help(model.loadStateDict), "oa.nn.Module:loadStateDict(dict, options?)")
    assertHolds(help(oa.ones { 1 }), "softmax", "toTable")
  end)

  it("leaves out an object's functions that are no methods", function()
    local text = help(oa.tokenizer.byte())
    assertHolds(text, "encode(text, options?)")
    assert.is_nil(text:find "checkUtf8")
    assert.is_nil(text:find "pack")
  end)

  it("describes the functions of a class", function()
    assertHolds(help(oa.nn.LoRA.apply), "oa.nn.LoRA.apply(model, options?)", "rank = 8", "targets?")
    assertHolds(help(oa.nn.LoRA), "See also oa.nn.LoRA.apply, oa.nn.LoRA.load, oa.nn.LoRA.save")
  end)

  it("describes the types that signatures name", function()
    assertHolds(help(oa.cli.run), 'See also help "oa.cli.Command".')
    assertHolds(help "oa.cli.Command", "flags oa.cli.Flag[]")
    assertHolds(help "cli.FlagType", '"fraction": in [0, 1)')
    assertHolds(help(oa.nn.KVCache), "oa.nn.KVCache(capacity)", "position()")
    assertHolds(help "cli.Progress", "update(done, note?)")
    assert.equal(help(oa.ones { 1 }), help "oa.Matrix")
  end)

  it("searches for a word", function()
    assertHolds(help "pool", "oa.maxPool2d", "oa.nn.AvgPool2d")
    assert.equal(help(oa.nn.GRU), help "nn.GRU")
    assertHolds(help "tranpose", 'did you mean "transpose"')
  end)

  it("takes any value", function()
    for _, value in ipairs { 1, true, {}, print, help, io.stdout, string, oa, oa.nn.Module:extend "Mine" } do
      assert.matches("%a", help(value))
    end
    assertHolds(help(), "help(oa.conv2d)")
    assertHolds(help(nil), "no help on nil")
  end)

  it("has words for every public name", function()
    assert.same({}, namesThat(function(entry)
      assertHolds(help(entry.name), entry.name)
      return entry.signature.summary == ""
    end))
  end)
end)

describe("the annotations", function()
  it("are Lua that defines every public name", function()
    local text = support.run(support.binary .. " --annotations")
    assert.is_true(#text < 500e3, "lua-language-server skips larger files")
    local declared = assert(load(text))()
    assert.same({}, namesThat(function(entry)
      local stub = require("oa.binary.names").follow(entry.name, function() return declared end)
      return entry.name:match("^oa") and entry.kind ~= "constant" and type(stub) ~= type(entry.value)
    end))
  end)

  it("give the defaults of options", function()
    local text = require "oa.binary.annotations"()
    assertHolds(text, "---Options: `strict = true`", "---Options: `warmup = 0, gamma = 0.1`")
  end)

  it("come from one declaration of each class, since a second would replace the first", function()
    local seen = {}
    for _, source in pairs(require("oa.native.reference").sources()) do
      for name in ("\n" .. source):gmatch "\n%-%-%-@class ([%w_.]+)" do
        assert.is_nil(seen[name], name)
        seen[name] = true
      end
    end
    assert.is_true(seen["oa.Tokenizer"])
  end)

  it("have types for every C function", function()
    assert.same({}, namesThat(function(entry)
      local isC = entry.kind == "function" and debug.getinfo(entry.value, "S").what == "C"
      return isC and not natives.functions[entry.name] and not ops[entry.name:gsub("^oa%.", "")]
    end))
  end)

  it("give each op the kind of result that its cases have", function()
    local function fits(declared, result)
      if literal.is(result) then return declared == "oa.Matrix" or declared:find "^oa%.Matrix|" end
      if type(result) == "boolean" then return declared == "boolean" end
      if type(result) == "number" then return declared == "number" or declared == "integer" end
      if type(result) == "string" then return declared == "string" or declared == "oa.Dtype" end
      for field in pairs(result) do
        local expected = type(field) == "number" and "%[%]$" or "%f[%w]" .. field .. ":"
        if not (declared:match(expected) or declared:match("^table")) then return false end
      end
      return true
    end
    local wrong = {}
    for _, file in ipairs(conformance.files()) do
      for _, op in ipairs(conformance.load(file)) do
        local declared = catalogue.byValue[ops[op.name]]
        for _, case in ipairs(declared and op.cases or {}) do
          local result = declared.signature.results[1]
          if case.expect and not fits(result and result.type or "", case.expect) then wrong[op.name] = true end
        end
      end
    end
    assert.same({}, wrong)
  end)
end)
