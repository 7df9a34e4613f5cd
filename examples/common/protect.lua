-- Keeps a training example from writing over what is at `--out`.

local oa = require "oa"

---@class SavedKind
---@field name string such as "a checkpoint"
---@field recognizes fun(metadata: table<string, string>): boolean
---@field advice string how to go on when such a file is there

---Stops a run that would replace a file of its own kind unasked, or any other, such as the text or a model, at all.
---@param flags table<string, any>
---@param kind SavedKind
return function(flags, kind)
  local file = io.open(flags.out, "rb")
  if not file then
    return
  end
  local hasContents, unreadable = file:read(0)
  file:close()
  local loaded, _, metadata = pcall(oa.load, flags.out, { mmap = true })
  if (hasContents or unreadable) and not (loaded and metadata and kind.recognizes(metadata)) then
    oa.cli.fail("%s exists and is not %s; choose another --out", flags.out, kind.name)
  elseif not flags.overwrite then
    oa.cli.fail("%s exists; %s, or choose another --out", flags.out, kind.advice)
  end
end
