-- A conversation as token ids, in the format that the model was tuned on.

local oa = require "oa"
local recognize = dofile(debug.getinfo(1, "S").source:match "^@(.-)[^/]*$" .. "chatml.lua")

local OPEN, CLOSE = "<|im_start|>", "<|im_end|>"

---Text is tokenized as plain text, so that no message can pose as the end of a turn.
---@class Format
---@field start integer[] what precedes everything
---@field system integer[] the default system message
---@field message fun(role: string, text: string): integer[] a whole message
---@field reply integer[] the start of the model's turn
---@field replyEnd integer[]
---@field stopTokens? integer[]
---@field stop? string[]

---@param arrays integer[][]
---@return integer[]
local function join(arrays)
  local joined = {}
  for _, array in ipairs(arrays) do
    table.move(array, 1, #array, #joined + 1, joined)
  end
  return joined
end

---Some vocabularies do not declare the marks of a turn special, so the text is cut inside each.
---@param tokenizer oa.Tokenizer
---@param text string
---@return integer[]
local function encodePlain(tokenizer, text)
  local ids, start = tokenizer:encode(text, { special = false }), 1
  local marks, hasMark = { [tokenizer:tokenId(OPEN)] = true, [tokenizer:tokenId(CLOSE)] = true }, false
  for _, id in ipairs(ids) do
    hasMark = hasMark or marks[id]
  end
  if not hasMark then
    return ids
  end
  local parts = {}
  for cut in text:gmatch "<()|im_" --[[@as fun(): integer]] do
    parts[#parts + 1], start = tokenizer:encode(text:sub(start, cut - 1), { special = false }), cut
  end
  return join { join(parts), tokenizer:encode(text:sub(start), { special = false }) }
end

---@param tokenizer oa.Tokenizer
---@return Format
local function chatMl(tokenizer)
  local template = recognize(tokenizer.chatTemplate)
  local open, close = tokenizer:encode(OPEN), tokenizer:encode(CLOSE .. "\n")
  if not (template and #open == 1 and #tokenizer:encode(CLOSE) == 1) then
    oa.cli.fail "the model's chat template is not plain ChatML, the only one known here; --raw sends text as it is"
  end
  return {
    start = template.startsWithBos and tokenizer:encode(tokenizer.bosToken or "") or {},
    system = tokenizer:encode(template.opening),
    message = function(role, text) return join { open, encodePlain(tokenizer, role .. "\n" .. text), close } end,
    reply = tokenizer:encode(OPEN .. "assistant\n"),
    replyEnd = close,
    stopTokens = { close[1], open[1] },
  }
end

---For a model that was not tuned to chat.
---@param tokenizer oa.Tokenizer
---@return Format
local function transcript(tokenizer)
  return {
    start = {},
    system = {},
    message = function(role, text)
      return tokenizer:encode((role == "user" and "User: " or "") .. text .. "\n", { special = false })
    end,
    reply = tokenizer:encode "Assistant:",
    replyEnd = tokenizer:encode "\n",
    stop = { "\nUser:" },
  }
end

---@class Conversation
---@field format Format
---@field private opening integer[]
---@field private exchanges integer[][] each a message with its reply
local Conversation = {}
Conversation.__index = Conversation

---@param tokenizer oa.Tokenizer
---@param system? string
---@return Conversation
function Conversation.new(tokenizer, system)
  local format = tokenizer.chatTemplate and chatMl(tokenizer) or transcript(tokenizer)
  local opening = join { format.start, system and format.message("system", system) or format.system }
  -- The model gets its start token once, whether or not the template writes it.
  if tokenizer.startTokens[1] ~= (opening[1] or format.message("user", "")[1]) then
    opening = join { tokenizer.startTokens, opening }
  end
  return setmetatable({ format = format, opening = opening, exchanges = {} }, Conversation)
end

---The ids that ask for a reply to `text`. Past `limit` tokens, the oldest exchanges are forgotten.
---@param text string
---@param limit integer
---@return integer[]
function Conversation:prompt(text, limit)
  local question, oldest = join { self.format.message("user", text), self.format.reply }, 1
  local length = #self.opening + #join(self.exchanges) + #question
  while length > limit and self.exchanges[oldest] do
    length, oldest = length - #self.exchanges[oldest], oldest + 1
  end
  return join { self.opening, join(table.move(self.exchanges, oldest, #self.exchanges, 1, {})), question }
end

---Remembers a message and the ids of its reply.
---@param text string
---@param reply integer[]
function Conversation:add(text, reply)
  local format = self.format
  table.insert(self.exchanges, join { format.message("user", text), format.reply, reply, format.replyEnd })
end

return Conversation
