-- Parsing `--name value` and `--name=value`, and the text of `--help`. Private to the library.

local options = require "oa.options"
local raise = require("oa.native").raise

local flags = {}

---@alias oa.cli.FlagType
---| "boolean" # takes no value
---| "string"
---| "integer"
---| "natural" # an integer of at least 0
---| "count" # an integer of at least 1
---| "number"
---| "nonNegative"
---| "positive"
---| "probability" # in [0, 1]
---| "fraction" # in [0, 1)

---@class oa.cli.Flag
---@field name string in camelCase: `topK` is written `--top-k`
---@field type? oa.cli.FlagType "string" by default
---@field choices? string[]
---@field default? any
---@field placeholder? string stands for the value in the help
---@field help string

---@class oa.cli.Command
---@field summary string
---@field flags oa.cli.Flag[]

local HELP = { name = "help", type = "boolean", help = "print this text" }

---The types of flags, each with the word that stands for its value in the help.
local PLACEHOLDERS = {
  boolean = "",
  string = "TEXT",
  integer = "N",
  natural = "N",
  count = "N",
  number = "X",
  nonNegative = "X",
  positive = "X",
  probability = "X",
  fraction = "X",
}

local flagSchema = {
  name = options.required(options.string()),
  type = options.oneOf(options.sortedKeys(PLACEHOLDERS), "string"),
  choices = options.array(),
  default = options.kind("any value", function() return true end)(),
  placeholder = options.string(),
  help = options.required(options.string()),
}

---How the user writes a flag: `topK` gives `--top-k`.
---@param name string
---@return string
function flags.spell(name)
  return "--" .. name:gsub("%u", "-%0"):lower()
end

local commandSchema = { summary = options.string(), flags = options.required(options.array()) }

---@param flag oa.cli.Flag
---@return oa.options.Rule
local function ruleOf(flag)
  return flag.choices and options.oneOf(flag.choices) or options[flag.type]()
end

---The command's flags, checked, and `--help`.
---@param command oa.cli.Command
---@return oa.cli.Flag[]
local function allFlags(command)
  local all, seen = {}, { help = true }
  for index, given in ipairs(options.check("cli.run", command, commandSchema).flags) do
    local flag = options.check("cli.run: flag " .. index, given, flagSchema)
    if seen[flag.name] then
      raise(("cli.run: two flags are named %s"):format(flags.spell(flag.name)))
    elseif flag.choices and flag.type == "boolean" then
      raise(("cli.run: %s is a boolean, which takes no value and so has no choices"):format(flags.spell(flag.name)))
    end
    all[index], seen[flag.name] = flag, true
  end
  all[#all + 1] = HELP
  return all
end

---Raises unless the command is well formed.
---@param command oa.cli.Command
function flags.check(command)
  allFlags(command)
end

local ANSWERS = { ["true"] = "yes", ["false"] = "no" }

---The library advises an option as `{encoding = "UTF-16"}`. Where a flag has that name, a user needs its spelling.
---@param command oa.cli.Command
---@param message string
---@return string
function flags.respell(command, message)
  local byName = {}
  for _, flag in ipairs(command.flags) do
    byName[flag.name] = flag.type ~= "boolean" and flag or nil
  end
  return (message:gsub("%b{}", function(advice)
    local name, value = advice:match "^{ ?(%a+) = ([^=]-) ?}$"
    local flag, answer = byName[name], ANSWERS[value]
    if not flag or answer and not (flag.choices and ruleOf(flag).accepts(answer)) then
      return nil
    end
    local word = value == "{...}" and (flag.placeholder or "...") or answer or value:match '^"([%w.-]+)"$' or value
    return flags.spell(name) .. " " .. word
  end))
end

---@param flag oa.cli.Flag
---@param text string
---@param fail fun(message: string, ...: any)
---@return any
local function readValue(flag, text, fail)
  local rule = ruleOf(flag)
  local value = flag.type == "string" and text or tonumber(text)
  if not rule.accepts(value) then
    fail("%s must be %s, got %s", flags.spell(flag.name), rule.expected, options.show(text))
  end
  return rule.convert and rule.convert(value) or value
end

---What to say of an unknown flag. Its dashes do not count as a likeness.
---@param unknown string
---@param spellings string[]
---@return string
local function advice(unknown, spellings)
  local words = {}
  for _, spelling in ipairs(spellings) do
    words[#words + 1] = spelling:match "^%-%-(.*)"
  end
  local meant = options.meant(unknown:match "^%-*(.*)", words)
  return meant and ("did you mean --%s?"):format(meant) or "see --help"
end

---@param command oa.cli.Command
---@param words string[]
---@param fail fun(message: string, ...: any) raises
---@return table<string, any> values
---@return table<string, true> given
function flags.parse(command, words, fail)
  local bySpelling, values, given = {}, {}, {}
  for _, flag in ipairs(allFlags(command)) do
    bySpelling[flags.spell(flag.name)] = flag
    values[flag.name] = flag.default
  end
  bySpelling["-h"] = HELP

  local index = 1
  while words[index] do
    local word = words[index]
    local spelling, text = word:match "^(%-%-[^=]+)=(.*)$"
    spelling = spelling or word
    local flag = bySpelling[spelling]
    if not flag and word:sub(1, 1) == "-" then
      fail("unknown flag %s; %s", spelling, advice(spelling, options.sortedKeys(bySpelling)))
    elseif not flag then
      fail("%s follows no flag; see --help", options.show(word))
    elseif flag.type == "boolean" then
      values[flag.name] = text == nil or fail("%s takes no value", spelling)
    else
      if not text then
        index = index + 1
        text = words[index]
        if not text or bySpelling[text] then
          fail("%s needs a value", spelling)
        end
      end
      values[flag.name] = readValue(flag, text, fail)
    end
    given[flag.name] = true
    index = index + 1
  end
  return values, given
end

---@param command oa.cli.Command
---@param program string
---@return string
function flags.help(command, program)
  local all, usages, widest = allFlags(command), {}, 0
  for index, flag in ipairs(all) do
    local placeholder = flag.placeholder or flag.choices and table.concat(flag.choices, "|") or PLACEHOLDERS[flag.type]
    usages[index] = flags.spell(flag.name) .. " " .. placeholder
    widest = math.max(widest, #usages[index])
  end
  local lines = { ("usage: oa-lua %s [flags]"):format(program), "", command.summary or "", "" }
  for index, flag in ipairs(all) do
    local default = flag.default ~= nil and (" (default: %s)"):format(flag.default) or ""
    lines[#lines + 1] = ("  %s%s  %s%s"):format(usages[index], (" "):rep(widest - #usages[index]), flag.help, default)
  end
  return table.concat(lines, "\n") .. "\n"
end

return flags
