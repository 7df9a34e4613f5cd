-- A conversation as token ids, in the format that the model was tuned on.

local oa = require "oa"

---Text is tokenized as plain text, so that no message can pose as the end of a turn.
---@class Format
---@field system? string the default system message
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

---@param tokenizer oa.Tokenizer
---@return Format
local function chatMl(tokenizer)
  local open, close = tokenizer:encode "<|im_start|>", tokenizer:encode "<|im_end|>\n"
  return {
    system = tokenizer.chatTemplate:gsub("\\n", "\n"):match "<|im_start|>system\n([^'\"{}]+)<|im_end|>",
    message = function(role, text)
      return join { open, tokenizer:encode(role .. "\n" .. text, { special = false }), close }
    end,
    reply = tokenizer:encode "<|im_start|>assistant\n",
    replyEnd = close,
    stopTokens = { close[1], open[1] },
  }
end

---For a model that was not tuned to chat.
---@param tokenizer oa.Tokenizer
---@return Format
local function transcript(tokenizer)
  return {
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
  local template = tokenizer.chatTemplate
  if template and not template:find("<|im_start|>", 1, true) then
    oa.cli.fail "the model's chat template is not ChatML, the only one known here; --raw sends text as it is"
  end
  local format = template and chatMl(tokenizer) or transcript(tokenizer)
  system = system or format.system
  local opening = system and format.message("system", system) or {}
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
