local oa = require "oa"
local assertFails = require("spec.support").assertFails
local words = require "oa.tokenizer.words"

local function piecesOf(tokenizer, text)
  local pieces = {}
  for index, id in ipairs(tokenizer:encode(text)) do
    pieces[index] = tokenizer:decode { id }
  end
  return pieces
end

local function randomText(length, alphabet)
  local parts = {}
  for index = 1, length do
    parts[index] = alphabet and alphabet[math.random(#alphabet)] or string.char(math.random(0, 255))
  end
  return table.concat(parts)
end

-- The textbook algorithm, which counts every pair anew for each merge. Returns the merges and the text's ids.
local function plainBpe(text, vocabulary)
  local distinct, sequence = words.split(text)
  local lists, merges = {}, {}
  for position, index in ipairs(sequence) do
    lists[position] = { distinct[index]:byte(1, -1) }
  end
  for token = 256, vocabulary - 1 do
    local counts, best = {}, nil
    for _, list in ipairs(lists) do
      for index = 2, #list do
        local pair = list[index - 1] * vocabulary + list[index]
        counts[pair] = (counts[pair] or 0) + 1
        if not best or counts[pair] > counts[best] or counts[pair] == counts[best] and pair < best then best = pair end
      end
    end
    local left, right = best // vocabulary, best % vocabulary
    table.move({ left, right }, 1, 2, #merges + 1, merges)
    for _, list in ipairs(lists) do
      for index, id in ipairs(list) do
        if id == left and list[index + 1] == right then
          list[index] = token
          table.remove(list, index + 1)
        end
      end
    end
  end
  local ids = {}
  for _, list in ipairs(lists) do
    table.move(list, 1, #list, #ids + 1, ids)
  end
  return merges, ids
end

describe("the BPE tokenizer", function()
  before_each(function() math.randomseed(1) end)

  it("learns and applies the merges of the textbook algorithm, also in runs of one letter", function()
    local text = randomText(4000, { "a", "a", "a", "b", "é", " ", "\n", "1" })
    local merges, ids = plainBpe(text, 330)
    local tokenizer = oa.tokenizer.bpe(text, { vocabulary = 330 })
    assert.equal(330, tokenizer.size)
    assert.same(merges, tokenizer:toTable().merges)
    assert.same(ids, tokenizer:encode(text))
  end)

  it("learns and encodes a text without spaces in a small multiple of its size", function()
    local text = randomText(200000, { "a", "c", "g", "t" })
    collectgarbage()
    collectgarbage "stop"
    finally(function() collectgarbage "restart" end)
    local before = collectgarbage "count"
    local tokenizer = oa.tokenizer.bpe(text, { vocabulary = 500 })
    local ids = tokenizer:encodeMatrix(text)
    assert.is_true((collectgarbage "count" - before) * 1024 < 10 * #text)
    assert.is_true(#ids < #text / 3)
    assert.equal(text, tokenizer:decode(ids))
  end)

  it("merges within words only, and stops when no pair occurs twice", function()
    local line = "It's  2024... naïve\t世界 \n\n end"
    local tokenizer = oa.tokenizer.bpe(line .. "." .. line .. ".xyz")
    local expected = { "It", "'", "s", " ", " 2024", "...", " naïve", "\t", "世界", " \n\n", " end" }
    assert.same(expected, piecesOf(tokenizer, line))
    assert.same({ "x", "y", "z" }, piecesOf(tokenizer, "xyz"))
    assert.equal(256, oa.tokenizer.bpe("").size)
  end)

  it("round-trips any string, seen or not, also when rebuilt from a checkpoint", function()
    local trained = oa.tokenizer.bpe(randomText(5000) .. ("a"):rep(3000) .. (" "):rep(1000))
    local path = require("spec.support").temporaryFolder() .. "/tokenizer.safetensors"
    oa.saveCheckpoint(path, { tokenizer = trained:toTable() })
    local rebuilt = oa.tokenizer.fromTable(oa.loadCheckpoint(path).tokenizer)
    for _, text in ipairs { "", " ", "a ", randomText(3000), ("a"):rep(1001), (" "):rep(600) .. "🙂\0" } do
      assert.same(trained:encode(text), rebuilt:encode(text))
      assert.equal(text, rebuilt:decode(rebuilt:encodeMatrix(text)))
    end
  end)

  it("streams valid UTF-8 although tokens end inside characters", function()
    local text = randomText(500, { "世", "丗", "界", "🙂", "🙃", "é" })
    local tokenizer = oa.tokenizer.bpe(text, { vocabulary = 262 })
    local nextText, parts, broken = tokenizer:stream(), {}, 0
    for index, id in ipairs(tokenizer:encode(text)) do
      parts[index] = nextText(id)
      assert.is_number((utf8.len(parts[index])))
      broken = broken + (utf8.len(tokenizer:decode { id }) and 0 or 1)
    end
    assert.is_true(broken > 0)
    assert.equal(text, table.concat(parts))
  end)

  it("refuses a vocabulary below the bytes, and merges that training cannot have made", function()
    local function restore(merges) oa.tokenizer.fromTable { kind = "bpe", merges = merges } end
    assertFails(function() oa.tokenizer.bpe("abc", { vocabulary = 100 }) end, "bpe_spec.lua:", "from 256", "100")
    assertFails(function() restore { 97, 256 } end, "token 256", "97 and 256")
    assertFails(function() restore { 97, 98, 97 } end, "token 257", "97 and nil")
    assertFails(function() restore { 97, 98, 97, 98 } end, "token 257")
    local doublings = {}
    for id = 255, 300 do
      table.move({ id, id }, 1, 2, #doublings + 1, doublings)
    end
    assertFails(function() restore(doublings) end, "token 264")
  end)
end)
