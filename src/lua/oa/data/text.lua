-- Text and CSV files.

local oa = require "oa"
local files = require "oa.native.files"
local options = require "oa.options"

local text = {}

---A file's text as UTF-8, without a byte-order mark and with every line ending as "\n".
---@param source oa.data.Source
---@param given? {encoding?: string} the encoding is iconv's name for it, "UTF-8" by default
---@return string
function text.read(source, given, ...)
  options.noMore("data.text", 2, ...)
  return files["data.text"](source, given)
end

---@class oa.data.CsvOptions
---@field columns? (string|integer)[] those to read, in this order, by name or by position from 0
---@field drop? (string|integer)[] those to leave out
---@field labels? true|table the columns that become class ids: all of text, an array of them, or classes by column
---@field missing? number stands in for empty cells and words such as NA, which are otherwise refused
---@field dtype? "f32"|"f64" "f32" by default
---@field header? boolean whether there is one
---@field skip? integer lines at the top to ignore
---@field footer? integer rows at the end to leave out, such as totals; 0 says that no row holds totals
---@field delimiter? string ",", ";", "\t", "|", ":" or " "; the first four are found by themselves
---@field decimal? "."|","
---@field encoding? string as for `data.text`

---The numbers of a CSV file, on the CPU. Its delimiter, decimal mark, titles and header are found by themselves.
---@param source oa.data.Source
---@param given? oa.data.CsvOptions
---@return oa.Matrix values `[rows, columns]`
---@return string[] names
---@return table<string, string[]> classes for each column of labels; id 0 is the first of its array
function text.csv(source, given, ...)
  options.noMore("data.csv", 2, ...)
  return files["data.csv"](source, given)
end

local contentsRule = options.kind("a string or a matrix", function(value)
  return type(value) == "string" or oa.isMatrix(value)
end)()

---The CRC-32 of a string, or of a matrix's elements: a way to tell that a resumed run sees the same data.
---@param contents string|oa.Matrix
---@return integer
function text.checksum(contents, ...)
  options.noMore("data.checksum", 1, ...)
  return files.crc32(options.argument("data.checksum", "the contents", contents, contentsRule))
end

return text
