-- The text of the chunks that come from no file, by chunk name. Spelling hints read it.

---@type table<string, string>
return {}
