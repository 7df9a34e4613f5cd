-- The examples that load ONNX files, on small ones that are made here.
local oa = require "oa"
local graphs = require "spec.lua.oa.onnx.support"
local support = require "spec.support"

local folder

local function run(example, flags)
  local line = "here=$PWD; cd %s && %s $here/examples/%s.lua %s"
  return support.run(line:format(support.quote(folder), support.binary, example, flags))
end

before_each(function() folder = support.temporaryFolder() end)

it("embed_sentences.lua cuts words into pieces, and compares the means of their states", function()
  support.writeFile(folder .. "/vocab.txt", "[UNK]\r\n[CLS]\r\n[SEP]\r\ncat\r\n##s\r\n.\r\n")
  support.writeFile(folder .. "/model.onnx", graphs.bytes {
    "y = Gather table input_ids", inputs = "input_ids attention_mask token_type_ids", weights = { table = oa.eye(6) },
  })
  local output = run("embed_sentences", "--sentences 'Cats.|cat|catx'")
  assert.matches("1.000  Cats.\n 0.775  cat\n 0.516  catx\n$", output) -- 3 and 2 shared tokens, over the root of 15
end)

describe("finetune_policy.lua", function()
  local function tune(actionOf, flags)
    local rows = { "speed,angle,action" }
    for row = 1, 200 do
      local speed, angle = math.sin(row), math.cos(3 * row)
      rows[row + 1] = ("%f,%f,%s"):format(speed, angle, actionOf(speed, angle))
    end
    support.writeFile(folder .. "/play.csv", table.concat(rows, "\n"))
    local output, ok = run("finetune_policy", "--policy p.onnx --data play.csv --epochs 60 --lr 0.1 " .. flags)
    return ok and oa.onnx.load(folder .. "/tuned.onnx"), output
  end

  it("learns a continuous action, and keeps an earlier result", function()
    oa.onnx.export(folder .. "/p.onnx", oa.nn.Linear(2, 1), { oa.ones { 1, 2 } })
    local function steer(speed, angle) return speed - 2 * angle end
    support.assertClose({ { -1 } }, assert(tune(steer, ""))(oa.ones { 1, 2 }), 0.02)
    assert.matches("--overwrite", select(2, tune(steer, "")), 1, true)
  end)

  it("learns a choice through its logits, and writes the whole graph", function()
    support.writeFile(folder .. "/p.onnx", graphs.bytes {
      "scores = MatMul x w", { "y = ArgMax scores", axis = 1 }, inputs = "x:f32[n,2]",
      weights = { w = oa.zeros { 2, 2 } },
    })
    local function choose(speed) return speed > 0 and 1 or 0 end
    assert.matches("--logits", select(2, tune(choose, "")), 1, true)
    assert.same({ { 1 }, { 0 } }, assert(tune(choose, "--logits scores"))(oa.matrix { { 1, 0 }, { -1, 0 } }):toTable())
  end)
end)
