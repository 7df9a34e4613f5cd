-- The translation of every op type that can be imported, by its name.

---@type table<string, oa.onnx.Translation>
local translations = {}

for _, family in ipairs {
  "attention", "convolutions", "creating", "elementwise", "indexing", "losses", "norms", "pools", "products",
  "recurrent", "reductions", "resizing", "shapes",
} do
  for name, translation in pairs(require("oa.onnx.ops." .. family)) do translations[name] = translation end
end

return translations
