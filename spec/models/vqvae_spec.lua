local oa = require "oa"
local support = require "spec.support"
local assertClose, assertFails = support.assertClose, support.assertFails

---Images `[count, 1, 8, 12]` of 4 by 4 squares, each -1 or 1.
local function squares(count)
  local signs = (oa.rand { count, 1, 2, 1, 3, 1 } - 0.5):sign()
  return (signs * oa.ones { 4, 1, 4 }):reshape { count, 1, 8, 12 }
end

local function smallModel()
  oa.setRngSeed(2)
  return oa.models.VQVAE { hidden = 8, codes = 8, width = 4 }
end

describe("models.VQVAE", function()
  it("learns to rebuild new images from their ids", function()
    local model = smallModel()
    local optimizer = oa.optim.Adam(model:parameters(), { lr = 1e-2 })
    for _ = 1, 200 do
      optimizer:zeroGrad()
      model:loss(squares(16)):backward()
      optimizer:step()
    end
    local images = squares(32)
    local reconstructions, ids = model:eval()(images)
    assert.same({ 32, 2, 3 }, ids:shape())
    assert.same(ids:toTable(), model:encode(images):toTable())
    assertClose(reconstructions, model:decode(ids))
    assert.is_true(select(2, model:loss(images)):scalar() < 0.05)
  end)

  it("refuses images that it could not rebuild at their size", function()
    assertFails(function() smallModel()(oa.zeros { 1, 1, 8, 10 }) end, "models.VQVAE", "4 divides", "[1, 1, 8, 10]")
    assertFails(function() smallModel():decode(oa.zeros({ 2, 3 }, "i32")) end, "models.VQVAE", "[2, 3]")
  end)
end)

describe("examples/train_vqvae.lua", function()
  local function runExample(flags)
    return support.run(("%s examples/train_vqvae.lua %s"):format(support.binary, flags))
  end

  it("trains on IDX files and draws the pairs", function()
    local folder, count = support.temporaryFolder(), 13
    local pixels = ((squares(count) + 1) * 127):cast("u8"):copyToHost()
    for _, part in ipairs { "/train", "/t10k" } do
      support.writeFile(folder .. part .. "-images-idx3-ubyte", (">I4I4I4I4"):pack(0x803, count, 8, 12) .. pixels)
      support.writeFile(folder .. part .. "-labels-idx1-ubyte", (">I4I4"):pack(0x801, count) .. ("\0"):rep(count))
    end
    local picture = folder .. "/pairs.png"
    local flags = ("--data %s --out %s --batch 5"):format(support.quote(folder), support.quote(picture))
    local output, ok = runExample(flags)
    assert.is_true(ok, output)
    assert.matches("Test squared error %d%.%d+, with %d+ of 128 codes in use", output)
    assert.matches("squared error\n.*┤", output)
    local width, height = (">I4I4"):unpack(support.readFile(picture), 17)
    local scale, gap, margins = 5, 6, 28
    assert.same({ 6 * (2 * 12 * scale + gap) - gap + margins, 3 * (8 * scale + gap) + margins }, { width, height })
  end)

  it("says where the data comes from", function()
    local folder = support.temporaryFolder()
    local output, ok = runExample(("--data %s --out %s/pairs.png"):format(folder, folder))
    assert.is_falsy(ok)
    assert.matches("dataset-fashion-mnist", output, 1, true)
    assert.same({}, support.listFolder(folder))
  end)

  it("finds out before training that it cannot write the picture", function()
    local folder = support.temporaryFolder()
    local output = runExample(("--data %s --out %s/absent/pairs.png"):format(folder, folder))
    assert.matches("^train_vqvae.lua: cannot write [^\n]*pairs.png: No such file", output)
  end)
end)
