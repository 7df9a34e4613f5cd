-- Published vocabularies spell each byte as a visible character: Latin-1's own where it has one, else one from U+0100.

local spelling = {}

local characters, bytes = {}, {}
local spare = 0x100
for code = 0, 255 do
  local character = utf8.char(code)
  if code <= 0x20 or code >= 0x7F and code <= 0xA0 or code == 0xAD then
    character, spare = utf8.char(spare), spare + 1
  end
  characters[string.char(code)], bytes[character] = character, string.char(code)
end

---@param text string
---@return string
function spelling.spell(text)
  return (text:gsub(".", characters))
end

---@param spelled string
---@return string
function spelling.read(spelled)
  return (spelled:gsub("[\194-\197][\128-\191]", bytes))
end

---@param vocabulary table<string, any> by spelled token
---@return boolean
function spelling.coversEveryByte(vocabulary)
  for character in pairs(bytes) do
    if not vocabulary[character] then
      return false
    end
  end
  return true
end

return spelling
