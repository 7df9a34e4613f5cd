-- What every later release must keep. Never rewrite a fixture of spec/fixtures/releases/, and never take a line out of
-- the list of names: a function may only gain optional parameters at its end.
local oa = require "oa"
local outputOf = require("spec.promises.models").output
local run = require "spec.promises.run"
local support = require "spec.support"

local function setOf(text)
  local lines = {}
  for line in text:gmatch "[^\n]+" do lines[line] = true end
  return lines
end

local function without(lines, others)
  local rest = {}
  for line in pairs(lines) do rest[#rest + 1] = not others[line] and line or nil end
  table.sort(rest)
  return rest
end

local function numbersIn(path)
  local numbers = {}
  for line in io.lines(path) do numbers[#numbers + 1] = tonumber(line) end
  return numbers
end

describe("the public names", function()
  local listed = setOf(support.readFile "spec/fixtures/public_names.txt")
  local present = setOf(require "spec.promises.names"())

  it("are all still there", function() assert.same({}, without(listed, present)) end)
  it("are all listed", function() assert.same({}, without(present, listed)) end)
end)

describe("a checkpoint of format 1", function()
  local STEM = "spec/fixtures/releases/checkpoint-1"

  it("gives back its values, and goes on with the losses that it had then", function()
    local objects, losses = run.new(99), numbersIn(STEM .. ".txt")
    assert.same(run.VALUES, oa.loadCheckpoint(STEM .. ".safetensors", objects))
    assert.equal(6, #losses)
    support.assertClose(losses, run.train(objects, 6), 1e-5)
  end)
end)

describe("what format 1 saved of", function()
  local FOLDER = "spec/fixtures/releases/models-1/"

  for _, class in ipairs { "GPT", "GPT2", "Llama", "MoEGPT", "Mamba", "RNN", "GRU", "LSTM" } do
    it(class .. " and its tokenizer gives the ids and logits that it gave then", function()
      local path = FOLDER .. class .. ".safetensors"
      local saved, model, tokenizer = oa.loadCheckpoint(path), oa.models.fromCheckpoint(path)
      assert.same(saved.input:toTable()[1], tokenizer:encode(saved.text))
      support.assertClose(saved.output, outputOf(model, saved.input))
    end)
  end

  for _, class in ipairs { "MLP", "CNN", "ResNet", "VQVAE" } do
    it(class .. " gives the output that it gave then", function()
      local path = FOLDER .. class .. ".safetensors"
      local model = oa.models[class](oa.loadCheckpoint(path).config)
      local saved = oa.loadCheckpoint(path, { model = model })
      support.assertClose(saved.output, outputOf(model, saved.input))
    end)
  end

  it("a LoRA adapter gives the logits that it gave then", function()
    local model = oa.models.fromCheckpoint(FOLDER .. "Llama.safetensors")
    local saved = oa.load(FOLDER .. "adapted.safetensors")
    oa.nn.LoRA.load(model, FOLDER .. "adapter.safetensors")
    support.assertClose(saved.output, outputOf(model, saved.input))
  end)

  -- Made by: train_gpt.lua --steps 5 --width 4 --blocks 1 --heads 2 --context 4 --warmup 2 --lr 0.05
  it("train_gpt.lua resumes to the loss that it reached then", function()
    local out = support.writeFile(support.temporaryFolder() .. "/run", support.readFile(FOLDER .. "run.safetensors"))
    local command = "%s examples/train_gpt.lua --resume --steps 10 --out %s --data %scorpus.txt"
    local output, ok = support.run(command:format(support.binary, out, FOLDER))
    assert(ok, output)
    local losses = numbersIn(FOLDER .. "run.txt")
    assert.equal(10, #losses)
    support.assertClose(losses, oa.loadCheckpoint(out).losses)
  end)
end)
