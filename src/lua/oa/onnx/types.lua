-- ONNX's element types, by their numbers in a file.

local oa = require "oa"

local types = {}

local NAMES = {
  "float", "uint8", "int8", "uint16", "int16", "int32", "int64", "string", "bool", "float16", "double", "uint32",
  "uint64", "complex64", "complex128", "bfloat16", "float8e4m3fn", "float8e4m3fnuz", "float8e5m2", "float8e5m2fnuz",
  "uint4", "int4", "float4e2m1", "float8e8m0", "uint2", "int2", "float6e2m3", "float6e3m2",
}

---@type table<string, integer>
types.numbers = { f32 = 1, u8 = 2, i32 = 6, i64 = 7, bool = 9, f16 = 10, f64 = 11, bf16 = 16 }

---@type table<integer, string>
types.dtypes = {}
for dtype, number in pairs(types.numbers) do types.dtypes[number] = dtype end

---@param number? integer
---@return string
function types.nameOf(number)
  return NAMES[number] or ("number %s"):format(number or 0)
end

---The dtype that stands for one of the file's on the current device. A GPU has no "i64".
---@param dtype string
---@return string
function types.here(dtype)
  return dtype == "i64" and oa.device() ~= "cpu" and "i32" or dtype
end

---@param m oa.Matrix
---@return boolean
function types.isFloat(m)
  return m:dtype():find "f" ~= nil
end

return types
