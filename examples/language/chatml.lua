-- Recognises the Jinja chat templates that give plain ChatML, without running them.
--
-- A template is first spelled in one way: what it prints becomes plain text, however that was quoted and spaced, and
-- each statement or variable becomes its words between OPEN and CLOSE. That must then be ChatML, part by part.

local OPEN, CLOSE = "\1", "\2"
local ENDINGS = { ["{{"] = "}}", ["{%"] = "%}", ["{#"] = "#}" }
local ESCAPES = { n = "\n", t = "\t", ["\\"] = "\\", ["'"] = "'", ['"'] = '"' }

---The words of a tag from `position` on, with a string as `{value}`, and the position of the tag's ending.
---@param template string
---@param position integer
---@param ending string
---@return (string|string[])[]? words nil if they are beyond this reader
---@return integer
local function wordsOf(template, position, ending)
  local words = {}
  while true do
    position = template:find("%S", position) or #template + 1
    local word = template:match("^[%w_]+", position) or template:sub(position, position)
    if word == "" or template:match("^[-+]?([%%}]})", position) == ending then
      return word ~= "" and words or nil, position
    elseif word == "'" or word == '"' then
      local value, character = {}, nil
      while character ~= word do
        character = template:match("^\\?.", position + 1) or ""
        value[#value + 1], position = #character == 1 and character or ESCAPES[character:sub(2)], position + #character
        if #character ~= 1 and not ESCAPES[character:sub(2)] then
          return nil, position
        end
      end
      words[#words + 1], position = { table.concat(value, "", 1, #value - 1) }, position + 1
    else
      words[#words + 1], position = word, position + #word
    end
  end
end

---@param words (string|string[])[]
---@return string
local function spellCode(words)
  local parts = {}
  for index, word in ipairs(words) do
    parts[index] = type(word) == "table" and "'" .. word[1] .. "'" or word
  end
  return OPEN .. table.concat(parts, " "):gsub("%[ '(%a+)' %]", ". %1") .. CLOSE
end

---An expression is taken for a sum of strings and variables. Any other is spelled as no part of ChatML is.
---@param words (string|string[])[]
---@return string
local function spellSum(words)
  local spelled, term = "", {}
  for index = 1, #words + 1 do
    local word = words[index]
    if word and word ~= "+" and word ~= "~" then
      term[#term + 1] = word
    else
      spelled, term = spelled .. (#term == 1 and type(term[1]) == "table" and term[1][1] or spellCode(term)), {}
    end
  end
  return spelled
end

---Blanks are trimmed as `transformers` has Jinja do it: those that indent a statement, the line break after one or at
---the very end, and all beside a tag's minus sign.
---@param template string
---@return string?
local function respell(template)
  template = template:gsub("\r\n?", "\n"):gsub("\n$", "")
  local parts, position = {}, 1
  for start, opening, sign in function() return template:match("()({[{%%#])([-+]?)", position) end do
    local text, stop = template:sub(position, start - 1), template:find("#}", start + 2, true)
    local words = {} ---@type table?
    if sign == "-" then
      text = text:match "^.*%S" or ""
    elseif sign == "" and opening ~= "{{" then
      local startsLine = position == 1 or template:sub(position - 1, position - 1) == "\n"
      text = text:match "^(.*\n)[ \t]*$" or startsLine and text:match "^()[ \t]*$" and "" or text
    end
    if opening ~= "{#" then
      words, stop = wordsOf(template, start + 2 + #sign, ENDINGS[opening])
    elseif stop and stop > start + 2 + #sign and template:find("^[-+]", stop - 1) then
      stop = stop - 1
    end
    if not (words and stop) then
      return nil
    end
    parts[#parts + 1] = text .. (opening == "{{" and spellSum(words) or opening == "{%" and spellCode(words) or "")
    sign = template:match("^[-+]?", stop)
    local trimmed = sign == "-" and "^%s*()" or sign == "" and opening ~= "{{" and "^\n?()" or "^()"
    position = template:match(trimmed, stop + #sign + 2)
  end
  return table.concat(parts) .. template:sub(position)
end

---What a template adds to ChatML.
---@class ChatMl
---@field startsWithBos boolean whether it begins with `bos_token`
---@field opening string what it puts before a conversation that has no system message

---@param template string
---@return ChatMl? chatMl nil for a template that might give anything else
return function(template)
  local rest = not template:find "[\1-\8\11\12\14-\31]" and respell(template) or ""
  local function take(part)
    part = part:gsub("{", OPEN):gsub("}", CLOSE)
    local found = rest:sub(1, #part) == part
    rest = found and rest:sub(#part + 1) or rest
    return found
  end
  local function takeOpening(condition)
    local before = rest
    local opening = take("{if " .. condition .. " . role ! = 'system'}") and rest:match("^[^" .. OPEN .. "]*")
    rest = opening and rest:sub(#opening + 1) or rest
    if opening and take "{endif}" then
      return opening
    end
    rest = before
  end

  take "{if not add_generation_prompt is defined}{set add_generation_prompt = false}{endif}"
  local startsWithBos, opening = take "{bos_token}", takeOpening "messages [ 0 ]"
  local name = rest:match("^" .. OPEN .. "for ([%a_]+) in messages" .. CLOSE)
  if not (name and take("{for " .. name .. " in messages}")) then
    return nil
  end
  opening = opening or takeOpening "loop . first and messages [ 0 ]" or takeOpening("loop . first and " .. name)
  local reply = "<|im_start|>assistant\n"
  local isChatMl = take(("<|im_start|>{%s . role}\n{%s . content}<|im_end|>\n{endfor}"):format(name, name))
    and (take("{if add_generation_prompt}" .. reply .. "{endif}") or take(reply))
  return isChatMl and rest == "" and { startsWithBos = startsWithBos, opening = opening or "" } or nil
end
