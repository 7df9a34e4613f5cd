-- The examples that train a small model and draw the result.
local oa = require "oa"
local support = require "spec.support"

local folder, picture

---@return string output
---@return integer status
local function run(example, flags)
  local line = "%s examples/train_%s.lua --threads 1 --out %s %s"
  local output, _, status = support.run(line:format(support.binary, example, support.quote(picture), flags))
  return output, status
end

local function train(example, flags)
  local output, status = run(example, flags)
  assert.equal(0, status, output)
  return output
end

---Writes ten images, one of each class. Those of the even classes are black, and the others white.
---@return string flags
local function plainImages(side)
  local pixels = (("\0"):rep(side * side) .. ("\255"):rep(side * side)):rep(5)
  support.writeFile(folder .. "/train-images-idx3-ubyte", (">I4I4I4I4"):pack(0x803, 10, side, side) .. pixels)
  support.writeFile(folder .. "/train-labels-idx1-ubyte", (">I4I4"):pack(0x801, 10) .. "\0\1\2\3\4\5\6\7\8\9")
  return "--sampling-steps 4 --data " .. support.quote(folder)
end

before_each(function()
  folder = support.temporaryFolder()
  picture = folder .. "/result.png"
end)

it("train_pinn.lua comes close to the exact solution", function()
  local output = train("pinn", "--points 1024 --batch 64 --epochs 200")
  assert.is_true(tonumber(output:match "Relative error (%S+)") < 0.2, output)
  assert.equal(800, oa.data.image(picture):size(2))
end)

it("train_pinn.lua does not take an easy first batch for a divergence", function()
  assert.matches("Wrote", train("pinn", "--points 48 --batch 8 --epochs 1 --seed 8"))
end)

it("train_diffusion.lua draws each class as it has seen it", function()
  train("diffusion", plainImages(4) .. " --epochs 100")
  local grid = oa.data.image(picture, { channels = 1, dtype = "f32" })[0]
  local function shadeOf(class)
    local column = math.floor(14 + (grid:size(1) - 28) * (class + 0.5) / 10) -- The margins are 14 pixels wide.
    return grid[{ {}, column }]:median():scalar()
  end
  for class = 0, 9 do support.assertClose(class % 2, shadeOf(class), 0.4) end
  assert.matches("4 must divide the images' sides, got 6 by 6", (run("diffusion", plainImages(6) .. " --overwrite")))
end)

it("train_seq2seq.lua learns the form of its answers, and where they end", function()
  local output = train("seq2seq", "--dates 256 --batch 4 --epochs 1")
  local answers = 0
  for answer in output:gmatch "%->  ([^\n]*)" do
    assert.matches("^%d%d%d%d%-%d%d%-%d%d$", (answer:gsub("T%d%d:%d%d$", "")))
    answers = answers + 1
  end
  assert.equal(4, answers)
  assert.matches("Exact matches: 0.0% of 4 held-out dates", output, 1, true)
  assert.equal(800, oa.data.image(picture):size(2))
end)

for example, flags in pairs { pinn = "--points 8", diffusion = "", seq2seq = "--dates 2" } do
  it(("train_%s.lua replaces a file only when told to, and never with a diverged run's"):format(example), function()
    local given = example == "diffusion" and plainImages(4) or flags
    support.writeFile(picture, "mine")
    assert.matches("result.png exists; replace it with --overwrite", run(example, given), 1, true)
    local output, status = run(example, given .. " --overwrite --epochs 3 --lr 1e4")
    assert.equal(1, status)
    assert.matches("try a lower --lr", output, 1, true)
    assert.equal("mine", support.readFile(picture))
  end)
end
