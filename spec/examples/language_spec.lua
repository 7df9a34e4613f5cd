local oa = require "oa"
local support = require "spec.support"

local TEXT = ("the quick brown fox 跳过 the lazy dog 🙂\n"):rep(30)
local SMALL = "--width 16 --blocks 1 --context 8 --batch 4 --warmup 2 --lr 0.02 --dropout 0.1"

local INTERRUPT_SEVENTH_STEP = [[
  local optim = require("oa").optim
  local newSchedule = optim.cosineSchedule
  function optim.cosineSchedule(...)
    local schedule = newSchedule(...)
    return function(step)
      if step == 7 then io.popen("kill -INT $PPID"):close() end
      return schedule(step)
    end
  end
]]

local REPORT_RECORDINGS = [[
  local optim = require("oa").optim
  local clip = optim.clipGradNorm
  function optim.clipGradNorm(...)
    print "recording"
    return clip(...)
  end
]]

-- Steps take a minute by this clock, so that each prints a line.
local BREAK_PIPE_ON_INTERRUPT = [[
  local oa, now = require "oa", 0
  function oa.clock() now = now + 60; return now end
  io.stderr = { write = function() if oa.cli.interrupted() then io.popen("kill -KILL $PPID"):close() end end }
]]

local function assertHolds(output, ...)
  for _, part in ipairs { ... } do
    assert(output:find(part, 1, true), ("expected %q in: %s"):format(part, output))
  end
end

-- Takes the results of `support.run`.
local function assertOneLineError(parts, output, _, status)
  assert.equal(1, status, output)
  assert.matches("^[^\n]+\n$", output)
  assertHolds(output, table.unpack(parts))
end

describe("the language-model examples", function()
  local script, folder, corpus, out
  before_each(function()
    script = "examples/train_gpt.lua"
    folder = support.temporaryFolder()
    corpus, out = support.writeFile(folder .. "/corpus.txt", TEXT), folder .. "/gpt.safetensors"
  end)

  local function runTrainer(flags, prelude)
    local command = "%s -e %s %s --out %s %s"
    return support.run(command:format(support.binary, support.quote(prelude or " "), script, out, flags))
  end

  local function train(flags, prelude)
    return runTrainer(("--data %s %s %s"):format(corpus, SMALL, flags), prelude)
  end

  local function sample(flags)
    return support.run(("%s examples/sample.lua --checkpoint %s %s"):format(support.binary, out, flags))
  end

  it("learn a text and write it back", function()
    local output = assert(train "--steps 300")
    assert.is_true(tonumber(output:match "validation loss ([%d.]+)") < 0.5, output)
    assert.is_nil(output:find "[\r\27]")
    assert.equal("brown fox 跳过 the lazy dog 🙂\n", (sample "--prompt 'brown f' --tokens 20 --temperature 0"))
    assert.equal(sample "--seed 1 --temperature 5", (sample "--seed 1 --temperature 5"))
    assert.not_equal(sample "--temperature 5", (sample "--temperature 5"))
    assertOneLineError({ '"Ж"', "vocabulary" }, sample "--prompt Ж")
  end)

  it("write valid UTF-8 from an untrained byte model", function()
    train "--steps 1 --tokenizer byte"
    assert.is_true(utf8.len((sample "--tokens 200")) > 100)
  end)

  local function assertResumes(flags)
    train("--steps 20 --overwrite " .. flags)
    local straight = support.readFile(out)
    local output, _, status = train("--steps 20 --overwrite " .. flags, INTERRUPT_SEVENTH_STEP)
    assert.equal(130, status, output)
    assertHolds(output, "Stopped at step 7", "--resume")
    assertHolds(runTrainer "--resume", "from step 7", "at step 20")
    assert.is_true(straight == support.readFile(out))
  end

  it("save on Ctrl-C, resume bit for bit, and train on", function()
    assertResumes ""
    assertHolds(runTrainer "--resume --steps 25", "from step 20", "at step 25")
  end)

  it("record their step once or twice, and get the weights of eager steps", function()
    train("--steps 20 --save-every 5", 'require("oa").capture = function(fn) return fn end')
    local eager = support.readFile(out)
    local output = train("--steps 20 --save-every 5 --overwrite", REPORT_RECORDINGS)
    assert.is_true(eager == support.readFile(out))
    assert.near(1.5, select(2, output:gsub("recording\n", "")), 0.5)
  end)

  it("draw the loss curve of the whole run, also after resuming", function()
    local picture = folder .. "/loss.svg"
    assertHolds(train("--steps 20 --plot " .. picture), "training  oo validation")
    local straight = support.readFile(picture)
    train("--steps 20 --overwrite", INTERRUPT_SEVENTH_STEP)
    os.remove(picture)
    runTrainer("--resume --plot " .. picture)
    assert.equal(straight, support.readFile(picture))
    assertOneLineError({ "--plot must end in .svg or .png" }, runTrainer "--resume --plot loss.pdf")
    assertOneLineError({ "cannot write", "absent/loss.png" }, runTrainer(("--plot %s/absent/loss.png"):format(folder)))
    out = picture
    assertOneLineError({ "--plot and --out both name" }, train("--plot " .. picture))
  end)

  it("save on a Ctrl-C that also ends the reader of their output", function()
    train("--steps 20", INTERRUPT_SEVENTH_STEP .. BREAK_PIPE_ON_INTERRUPT)
    assert.equal(7, oa.loadCheckpoint(out).step)
  end)

  it("say how to continue on the same device", function()
    local output = train("--steps 20 --device cpu", INTERRUPT_SEVENTH_STEP)
    assertHolds(output, ("Continue with: --resume --out %s --device cpu\n"):format(out))
  end)

  for _, flags in ipairs {
    "--model gpt --tokenizer bpe --vocabulary 270 --heads 2",
    "--model moe --experts 3",
    "--model mamba --tokenizer byte",
    "--model rnn",
    "--model gru --tokenizer bpe --blocks 2",
    "--model lstm --tokenizer byte",
  } do
    it("learn, sample and resume bit for bit with " .. flags, function()
      script = "examples/train_lm.lua"
      assertHolds(train("--steps 300 " .. flags), flags:match "%-%-model (%a+)":upper() .. ": ")
      assertHolds(sample "--prompt 'the quick' --tokens 30 --temperature 0", "the quick brown fox 跳过 the ")
      assertResumes(flags)
    end)
  end

  it("name the checkpoint after the model, from any folder", function()
    local command = 'examples=$PWD/examples; cd %s && %s "$examples/train_lm.lua" --model gru %s'
    support.run(command:format(folder, support.binary, "--data corpus.txt --steps 1 --width 8"))
    assertHolds(support.run(command:format(folder, support.binary, "--resume --steps 2")), "Saved gru.safetensors")
    assert.equal(1, oa.models.fromCheckpoint(folder .. "/gru.safetensors").config.blocks)
  end)

  it("refuse a flag that would have no effect", function()
    script = "examples/train_lm.lua"
    assertOneLineError({ "--heads does not apply to --model lstm" }, train "--model lstm --heads 2")
    assertOneLineError({ "--experts does not apply to --model gpt" }, train "--experts 2")
    assertOneLineError({ "--tokenizer bpe" }, train "--vocabulary 300")
    train "--model rnn --steps 1"
    assertOneLineError({ "trained with --model rnn" }, runTrainer "--resume --model gru")
    script = "examples/train_gpt.lua"
    train "--overwrite --steps 1"
    script = "examples/train_lm.lua"
    assertOneLineError({ "--experts does not apply to the run in " .. out }, runTrainer "--resume --experts 2")
  end)

  it("leave an existing checkpoint alone unless told otherwise", function()
    train "--steps 2"
    local before = support.readFile(out)
    local other = support.writeFile(folder .. "/other.txt", TEXT:reverse():gsub("[\128-\255]", ""))
    assertOneLineError({ out .. " exists", "--resume", "--overwrite" }, train "")
    assertOneLineError({ "--width 16" }, runTrainer "--resume --width 32")
    assertOneLineError({ "other.txt is not the text" }, runTrainer("--resume --data " .. other))
    assertOneLineError({ "already at step 2" }, runTrainer "--resume --steps 1")
    assertOneLineError({ "exclude each other" }, runTrainer "--resume --overwrite")
    assertOneLineError({ "width 16", "3 heads" }, train "--overwrite --heads 3")
    assertOneLineError({ "not UTF-8" }, runTrainer("--overwrite --data " .. out))
    os.remove(corpus)
    assertOneLineError({ corpus, "name it with --data" }, runTrainer "--resume")
    assert.is_true(before == support.readFile(out))
  end)

  it("never replace the corpus, however its path is spelled, or another file that is no checkpoint", function()
    local notes, weights = support.writeFile(folder .. "/notes", "hi"), folder .. "/weights.safetensors"
    oa.save(weights, { weight = oa.ones { 1 } })
    for _, path in ipairs { corpus, folder .. "/./corpus.txt", notes, weights, folder } do
      out = path
      assertOneLineError({ path .. " exists and is not a checkpoint" }, train "--overwrite --steps 1")
    end
    assert.equal(TEXT, support.readFile(corpus))
    out = support.writeFile(folder .. "/empty", "")
    assertHolds(train "--overwrite --steps 1", "Saved")
  end)

  it("keep the last good save when a run diverges or cannot start", function()
    train "--steps 3"
    assertHolds(train "--overwrite --batch 1e15", "too large")
    assert.equal(3, oa.loadCheckpoint(out).step)
    assertHolds(train "--overwrite --lr 1e30 --save-every 1", "not finite", "--lr")
    for name, matrix in pairs((oa.load(out))) do
      assert.equal(0, (matrix:cast "f64" * 0):sum():scalar(), name) -- An infinity or a NaN would give NaN.
    end
  end)

  it("answer a bad corpus with one line, and write nothing", function()
    for contents, cause in pairs { [""] = "is empty", ["too short"] = "needs 11", ["caf\233"] = "not UTF-8" } do
      support.writeFile(corpus, contents)
      assertOneLineError({ corpus, cause }, train "")
    end
    assertOneLineError({ "absent.txt", "No such file" }, runTrainer "--data absent.txt")
    assert.same({ "corpus.txt" }, support.listFolder(folder))
  end)

  it("answer a missing, damaged or unwritable checkpoint with one line", function()
    assertOneLineError({ out }, sample "")
    assertOneLineError({ out }, runTrainer "--resume")
    train "--steps 1"
    support.writeFile(out, support.readFile(out):sub(1, -5) .. "oops")
    assertOneLineError({ out, "damaged" }, sample "")
    assertOneLineError({ out, "damaged" }, runTrainer "--resume")
    out = folder .. "/absent/gpt.safetensors"
    assertOneLineError({ out }, train "> /dev/null")
  end)

  it("answer a mistaken flag with one line", function()
    assertOneLineError({ "train_gpt.lua: ", "--data FILE" }, runTrainer "")
    assertOneLineError({ "unknown flag --stpes", "did you mean --steps" }, train "--stpes 5")
    assertOneLineError({ "--steps must be an integer", '"many"' }, train "--steps=many")
    assertOneLineError({ "--steps needs a value" }, train "--steps --overwrite")
    assertOneLineError({ "--resume takes no value" }, train "--resume=yes")
    assertOneLineError({ '"input.txt" follows no flag' }, train "input.txt")
    assertOneLineError({ '"character", "byte"' }, train "--tokenizer word")
    assertOneLineError({ "abacus" }, train "--device abacus")
    assertOneLineError({ "--top-p must be a number in [0, 1]" }, sample "--top-p 90")
  end)

  it("explain themselves", function()
    assertHolds(runTrainer "--help", "usage: oa-lua train_gpt.lua", "--weight-decay X", "(default: 2000)")
    assertHolds(sample "-h", "--top-k N")
  end)
end)

describe("cli.progress", function()
  local script = [[
    local oa, now = require "oa", 0
    oa.clock = function() return now end
    require("oa.cli.process").isTerminal = function() return %s end
    local progress = oa.cli.progress(1000, { from = 100, unit = "tokens", perStep = 50 })
    for step = 101, 125 do
      now = now + 1
      progress:update(step, "loss 2")
    end
    progress:log "saved"
  ]]

  it("prints occasional plain lines into a pipe", function()
    local lines = "110/1000  loss 2  50.00 tokens/s  14:50 left\n120/1000  loss 2  50.00 tokens/s  14:40 left\n"
    assert.equal(lines .. "saved\n", (support.runLua(script:format(false))))
  end)

  it("refuses a count that is no integer at once, not at the first redraw", function()
    support.assertFails(function() oa.cli.progress(10):update(0.5) end, "progress:update", "got 0.5")
  end)

  it("redraws one line on a terminal, and erases it for a message", function()
    local output = support.runLua(script:format(true))
    assertHolds(output, "██░░░░░░░░░░░░░░ 125/1000")
    assert.matches("^[^\n]*\r\27%[Ksaved\n$", output)
  end)
end)
