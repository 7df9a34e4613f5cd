-- What the training examples leave on the disk when they diverge, are stopped, or meet another run.
local oa = require "oa"
local support = require "spec.support"

local TEXT = ("the quick brown fox jumps over the lazy dog\n"):rep(30)
local SMALL = "--width 16 --blocks 1 --context 8 --batch 4 --warmup 2 --lr 0.02"

---A prelude that runs the code before every update. That sees `step`, its number in this process, and may set `lr`.
local function atEachStep(code)
  return ([[
    local oa, step = require "oa", 0
    local function send(signal) io.popen("kill -" .. signal .. " $PPID"):close() end
    local function adjust(lr)
      step = step + 1
      %s
      return lr
    end
    for _, name in ipairs { "cosineSchedule", "linearSchedule" } do
      local newSchedule = oa.optim[name]
      oa.optim[name] = function(...)
        local schedule = newSchedule(...)
        return function(at) return adjust(schedule(at)) end
      end
    end
    local newOptimizer, optimizer = oa.optim.AdamW, nil -- for train_distributed.lua, which has no schedule
    function oa.optim.AdamW(...)
      optimizer = newOptimizer(...)
      return optimizer
    end
    function oa.dist.averageGradients() optimizer:setLr(adjust(optimizer.groups[1].lr)) end
  ]]):format(code)
end

local function assertHolds(output, ...)
  for _, part in ipairs { ... } do
    assert(output:find(part, 1, true), ("expected %q in: %s"):format(part, output))
  end
end

local folder, corpus, out
before_each(function()
  folder = support.temporaryFolder()
  corpus, out = support.writeFile(support.temporaryFolder() .. "/text", TEXT), folder .. "/run.safetensors"
end)

local function command(script, flags, code)
  local prelude = support.quote(code and atEachStep(code) or " ")
  return ("env --default-signal %s -e %s examples/%s.lua %s"):format(support.binary, prelude, script, flags)
end

local function gptFlags(flags) return ("--data %s --out %s %s %s"):format(corpus, out, SMALL, flags) end

local function adapterFlags(flags)
  return ("--model spec/fixtures/pretrained/llama --data %s --out %s --context 16 %s"):format(corpus, out, flags)
end

---Runs a command that must end with this status, and returns its output.
local function expect(status, line)
  local output, _, actual = support.run(line)
  assert.equal(status, actual, output)
  return output
end

local function train(status, flags, code) return expect(status, command("train_gpt", gptFlags(flags), code)) end
local function resume(status, flags, code)
  return expect(status, command("train_gpt", ("--resume --out %s %s"):format(out, flags), code))
end

local function beside(tag) return ("%s/run.oa-%s.safetensors"):format(folder, tag) end

local function lowest(losses) return math.min(table.unpack(losses)) end

describe("a run that diverges", function()
  it("to a huge but finite loss fails, and leaves its best save", function()
    local output = train(1, "--steps 40 --save-every 10", "if step > 30 then lr = 10 end")
    assertHolds(output, "has diverged", "at step 40", "holds the best save")
    assert.equal(30, oa.loadCheckpoint(out).step)
    assert.same({ "run.safetensors" }, support.listFolder(folder))
  end)

  it("by degrees puts the best save back, also after resuming", function()
    train(0, "--steps 40 --save-every 2")
    local best = lowest(oa.loadCheckpoint(out).estimates.losses)
    resume(0, "--steps 42", "lr = 0.07")
    assert.equal(best, oa.loadCheckpoint(beside "best").validationLoss)
    assertHolds(resume(1, "--steps 400", "lr = 0.1 * 2 ^ step"), "start anew")
    assert.equal(best, oa.loadCheckpoint(out).validationLoss)
    assert.same({ "run.oa-last.safetensors", "run.safetensors" }, support.listFolder(folder))
  end)

  it("is not saved by Ctrl-C", function()
    train(1, "--steps 60 --save-every 10", 'if step > 22 then lr = 3 end if step == 25 then send "INT" end')
    assert.equal(20, oa.loadCheckpoint(out).step)
  end)

  it("gives back what --overwrite has replaced, unless it had done better", function()
    train(0, "--steps 30")
    local earlier = support.readFile(out)
    local DIVERGE = "if step > %d then lr = 1e3 end"
    assertHolds(train(1, "--steps 90 --save-every 2 --overwrite", DIVERGE:format(6)), "as it was before --overwrite")
    assert.is_true(earlier == support.readFile(out))
    assert.equal(6, oa.loadCheckpoint(beside "last").step)
    train(1, "--steps 900 --save-every 80 --overwrite", DIVERGE:format(80))
    assert.equal(80, oa.loadCheckpoint(out).step)
    assert.is_true(earlier == support.readFile(beside "replaced"))
  end)

  it("only to the loss that it started with fails too", function()
    assertHolds(train(1, "--steps 40 --save-every 10", "if step > 30 then lr = 100 end"), "has diverged")
    assert.equal(30, oa.loadCheckpoint(out).step)
  end)

  it("leaves a good adapter alone", function()
    expect(0, command("finetune", adapterFlags "--steps 20 --lr 0.02"))
    local good = support.readFile(out)
    for _, flags in ipairs { "--save-every 1 --lr 1e3", "--steps 2 --lr 30 --adapter " .. out } do
      assertHolds(expect(1, command("finetune", adapterFlags(flags .. " --overwrite"))), "--lr")
      assert.is_true(good == support.readFile(out))
    end
  end)

  it("fails in train_distributed.lua, with and without a file", function()
    local DIVERGE = "if step > 10 then lr = 1e3 end"
    expect(1, command("train_distributed", "--steps 20 --save-every 5 --out " .. out, DIVERGE))
    assert.equal(10, #oa.loadCheckpoint(out).losses)
    assertHolds(expect(1, command("train_distributed", "--steps 20", DIVERGE)), "has diverged")
  end)
end)

it("--overwrite keeps the earlier file beside a run that has done far worse", function()
  train(0, "--steps 30")
  local earlier = support.readFile(out)
  assertHolds(train(0, "--steps 1 --overwrite"), beside "replaced")
  assert.is_true(oa.loadCheckpoint(out).step == 1 and earlier == support.readFile(beside "replaced"))
  train(0, "--steps 2 --overwrite")
  assert.is_true(earlier == support.readFile(beside "replaced"))
end)

it("--overwrite keeps the earlier run's best save beside a run that beats only its latest", function()
  train(0, "--steps 30")
  local best = support.readFile(out)
  os.remove(out)
  train(0, "--steps 1")
  support.writeFile(beside "best", best)
  assertHolds(train(0, "--steps 2 --overwrite"), beside "replaced-best")
  assert.is_true(best == support.readFile(beside "replaced-best") and not io.open(beside "replaced"))
end)

it("a new run deletes no file that an earlier one has kept, even if that is its input", function()
  expect(0, command("finetune", adapterFlags "--steps 1"))
  local adapter = support.readFile(out)
  os.rename(out, beside "best")
  support.writeFile(beside "replaced", adapter)
  assertHolds(train(1, "--steps 1"), beside "best", "best save of an earlier run")
  local flags = "--steps 1 --adapter " .. beside "best"
  assertHolds(expect(1, command("finetune", adapterFlags(flags))), "best save of an earlier run")
  assertHolds(expect(0, command("finetune", adapterFlags(flags .. " --overwrite"))), beside "replaced-2-best")
  flags = "--steps 1 --overwrite --adapter " .. beside "replaced"
  assertHolds(expect(0, command("finetune", adapterFlags(flags))), beside "replaced-3")
  assert.is_true(adapter == support.readFile(beside "replaced"))
  assert.is_true(adapter == support.readFile(beside "replaced-2-best"))
end)

it("a save past the limit on a file's size is an error, and leaves nothing behind", function()
  assertHolds(expect(1, "ulimit -f 4; " .. command("train_gpt", gptFlags "--steps 1")), "File too large")
  assert.same({}, support.listFolder(folder))
end)

describe("a run that overfits", function()
  it("goes on past the loss that it started with, keeps its best save beside, and resumes bit for bit", function()
    support.writeFile(corpus, ("abcdefgh"):rep(27) .. ("hgfedcba"):rep(3))
    local output = train(0, "--steps 80 --save-every 10")
    local straight, saved = support.readFile(out), oa.loadCheckpoint(out)
    local losses = saved.estimates.losses
    assert.is_true(saved.step == 80 and losses[#losses] > 2 * losses[1])
    assert.equal(lowest(losses), oa.loadCheckpoint(beside "best").validationLoss)
    assertHolds(output, beside "best")

    train(130, "--steps 80 --save-every 10 --overwrite", 'if step == 20 then send "INT" end')
    resume(0, "")
    assert.is_true(straight == support.readFile(out))
    assert.same({ "run.oa-best.safetensors", "run.safetensors" }, support.listFolder(folder))
  end)
end)

describe("a request to stop", function()
  for _, signals in ipairs { 'send "HUP"', 'send "USR1"', 'send "TERM" send "TERM"' } do
    it("saves at " .. signals, function()
      assertHolds(train(130, "--steps 99", ("if step == 7 then %s end"):format(signals)), "Stopped at step 7")
      assert.equal(7, oa.loadCheckpoint(out).step)
      assert.same({ "run.safetensors" }, support.listFolder(folder))
    end)
  end

  it("saves when the reader of the output leaves", function()
    local output = support.run(command("train_gpt", gptFlags "--steps 1e5 --save-every 5") .. " | head -n 4")
    assert.equal(tonumber(output:match "Stopped at step (%d+)"), oa.loadCheckpoint(out).step)
  end)

  it("saves and ends while nobody reads the output", function()
    local code = 'if step == 3 then _G.sender = io.popen "sleep 0.1; kill $PPID" print(("x"):rep(1e6)) end'
    local status = support.temporaryFolder() .. "/status"
    local line = "(timeout -s KILL 60 %s; echo $? > %s) | until [ -s %s ]; do sleep 0.1; done"
    assertHolds(support.run(line:format(command("train_gpt", gptFlags "--steps 99", code), status, status)), "step 3")
    assert.same({ "130\n", 3 }, { support.readFile(status), oa.loadCheckpoint(out).step })
  end)

  it("saves an adapter, and a run of train_distributed.lua, which resumes with its settings", function()
    local HANG_UP = 'if step == 3 then send "HUP" end'
    expect(130, command("finetune", adapterFlags "--lr 0.02", HANG_UP))
    assert.equal("oa-lora-1", select(2, oa.load(out)).format)
    local flags = "--steps 6 --batch 10 --seed 2 --lr 0.02 --out " .. out
    os.remove(out)
    expect(0, command("train_distributed", flags))
    local straight = support.readFile(out)
    expect(130, command("train_distributed", flags .. " --overwrite", HANG_UP))
    assertHolds(expect(1, command("train_distributed", "--resume --lr 1 --out " .. out)), "trained with --lr 0.02")
    expect(0, command("train_distributed", "--resume --out " .. out))
    assert.is_true(straight == support.readFile(out))
  end)

  it("has the examples on images write their pictures, which a diverged run does not", function()
    local images, pixels = support.temporaryFolder(), (oa.rand { 12, 8, 8 } * 255):cast("u8"):copyToHost()
    for _, part in ipairs { "/train", "/t10k" } do
      support.writeFile(images .. part .. "-images-idx3-ubyte", (">I4I4I4I4"):pack(0x803, 12, 8, 8) .. pixels)
      support.writeFile(images .. part .. "-labels-idx1-ubyte", (">I4I4"):pack(0x801, 12) .. ("\0\1\2"):rep(4))
    end
    for script, flag in pairs { train_fashion = "--model mlp --plot", train_vqvae = "--out" } do
      local flags = ("--data %s --batch 4 %s %s/%s.svg"):format(images, flag, folder, script)
      assertHolds(expect(1, command(script, flags, "lr = 1e3")), "try a lower --lr")
      assert.is_nil(io.open(("%s/%s.svg"):format(folder, script)))
      assertHolds(expect(130, command(script, flags, 'if step == 2 then send "TERM" end')), "Stopped at step 2")
    end
    assert.same({ "train_fashion.svg", "train_vqvae.svg" }, support.listFolder(folder))
  end)
end)

it("a trainer records its step no more than twice, through saves and a changing rate", function()
  local code = [[
    local oa = require "oa"
    local capture = oa.capture
    function oa.capture(...)
      oa.capture = capture
      local step = capture(...)
      _G.report = setmetatable({}, { __gc = function() print("recordings: " .. step:recordings()) end })
      return step
    end
  ]]
  local line = ("%s -e %s examples/train_gpt.lua "):format(support.binary, support.quote(code))
  assert.matches("recordings: [12]\n", expect(0, line .. gptFlags "--steps 12 --save-every 3"))
end)

describe("a second run with the same --out", function()
  it("is refused while the first lives, under any name of the file, and not once that was killed", function()
    assert(require("lfs").link(out, folder .. "/link", true))
    local second = command("train_gpt", ("--resume --out %s/link"):format(folder))
    local code = ('if step == 2 then print(io.popen(%q):read "a") send "KILL" end'):format(second .. " 2>&1")
    assertHolds(support.run(command("train_gpt", gptFlags "--steps 3", code)), "link: it is in use by another run")
    expect(0, second)
    assert.same({ "link", "run.safetensors" }, support.listFolder(folder))
  end)
end)

describe("a trainer's flags", function()
  it("include the encoding that an error advises, and a resumed run remembers it", function()
    support.writeFile(corpus, ("caf\233 cr\232me\n"):rep(30))
    assertHolds(train(1, ""), "--encoding UTF-16")
    assertHolds(expect(1, command("finetune", adapterFlags "")), "--encoding UTF-16")
    train(0, "--steps 1 --encoding Windows-1252")
    resume(0, "--steps 2")
    assert.equal(4, #select(2, oa.models.fromCheckpoint(out)):encode "café")
  end)

  it("are refused where they would have no effect", function()
    assertHolds(train(1, "--precision f16"), "--precision f16 needs a GPU")
    assertHolds(train(1, ("--out %s/run.gguf"):format(folder)), "--out must name a safetensors file")
    assertHolds(train(1, "--device abacus"), "`oa-lua --devices`")
    expect(0, command("train_lm", gptFlags "--model gru --steps 1"))
    assertHolds(resume(1, "--heads 4"), "--heads does not apply to --model gru")
    assertHolds(resume(1, "--vocabulary 1024"), "--tokenizer bpe only")
    assertHolds(expect(1, command("train_distributed", "--save-every 2")), "--save-every needs --out")
  end)

  it("end sample.lua with a failure if its text cannot be written", function()
    train(0, "--steps 1")
    assertHolds(expect(1, command("sample", ("--checkpoint %s > /dev/full"):format(out))), "standard output")
  end)
end)
