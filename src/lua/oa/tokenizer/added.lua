-- Finds the tokens that were added to a vocabulary, such as "<|endoftext|>", which are never split or merged.

---@class oa.tokenizer.AddedToken
---@field text string
---@field id integer
---@field special boolean whether `encode` can be told to leave it as text
---@field late boolean whether it is looked for only in what the others leave

---@alias oa.tokenizer.Part string|integer

---Returns a function that gives the leftmost of the tokens, and of those the longest, from a position on.
---@param tokens oa.tokenizer.AddedToken[] at least one
---@return fun(text: string, from: integer): integer?, oa.tokenizer.AddedToken?
local function newFinder(tokens)
  local byText, lengths, initials, seen = {}, {}, {}, {}
  local function addOnce(list, value)
    if not seen[value] then
      seen[value], list[#list + 1] = true, value
    end
  end
  for _, token in ipairs(tokens) do
    byText[token.text] = token
    addOnce(lengths, #token.text)
    addOnce(initials, (token.text:sub(1, 1):gsub("%p", "%%%0")))
  end
  table.sort(lengths, function(a, b) return a > b end)
  local initial = "[" .. table.concat(initials) .. "]"

  return function(text, from)
    local start = text:find(initial, from)
    while start do
      for _, length in ipairs(lengths) do
        local token = byText[text:sub(start, start + length - 1)]
        if token then
          return start, token
        end
      end
      start = text:find(initial, start + 1)
    end
  end
end

---@param parts oa.tokenizer.Part[] is extended
---@param text string
---@param find fun(text: string, from: integer): integer?, oa.tokenizer.AddedToken?
---@param special boolean
local function appendParts(parts, text, find, special)
  local done = 0
  local start, token = find(text, 1)
  while start and token do
    if special or not token.special then
      parts[#parts + 1] = text:sub(done + 1, start - 1)
      parts[#parts + 1] = token.id
      done = start + #token.text - 1
    end
    start, token = find(text, start + #token.text)
  end
  parts[#parts + 1] = text:sub(done + 1)
end

---Returns a function that cuts a text into the ids of these tokens and the strings, perhaps empty, around them.
---@param tokens oa.tokenizer.AddedToken[]
---@return fun(text: string, special: boolean): oa.tokenizer.Part[]
return function(tokens)
  local early, late, finders = {}, {}, {}
  for _, token in ipairs(tokens) do
    table.insert(token.late and late or early, token)
  end
  for _, round in ipairs { early, late } do
    finders[#finders + 1] = round[1] and newFinder(round)
  end

  return function(text, special)
    local parts = { text } ---@type oa.tokenizer.Part[]
    for _, find in ipairs(finders) do
      local finer = {}
      for _, part in ipairs(parts) do
        if type(part) == "string" then
          appendParts(finer, part, find, special)
        else
          finer[#finer + 1] = part
        end
      end
      parts = finer
    end
    return parts
  end
end
