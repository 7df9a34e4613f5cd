-- A progress bar on standard error: redrawn in place on a terminal, and an occasional plain line anywhere else.

local oa = require "oa"
local options = require "oa.options"
local printable = require("oa.native").printable
local process = require "oa.cli.process"

local BAR_WIDTH = 16
local REDRAW_SECONDS, LINE_SECONDS = 0.1, 10
local ERASE_LINE = "\r\27[K"
-- With wrapping off, a line wider than the terminal is cut instead of scrolling it at every redraw.
local WRAP_OFF, WRAP_ON = "\27[?7l", "\27[?7h"

local doneRule = options.natural()

---@class oa.cli.Progress
---@field private total integer
---@field private settings table<string, any>
---@field private onTerminal boolean
---@field private startedAt number
---@field private shownAt number
local Progress = {}
Progress.__index = Progress

---@param seconds number
---@return string
local function showDuration(seconds)
  local whole = math.ceil(seconds)
  local hours, minutes = math.floor(whole / 3600), math.floor(whole / 60) % 60
  if hours > 0 then
    return ("%d:%02d:%02d"):format(hours, minutes, whole % 60)
  end
  return ("%d:%02d"):format(minutes, whole % 60)
end

---@private
---@param done integer
---@param note? string
---@param elapsed number
---@return string
function Progress:status(done, note, elapsed)
  local parts = { ("%d/%d"):format(done, self.total), note }
  local rate = (done - self.settings.from) / elapsed
  if rate > 0 then
    local perSecond = rate * self.settings.perStep
    parts[#parts + 1] = (perSecond < 100 and "%.2f %s/s" or "%.0f %s/s"):format(perSecond, self.settings.unit)
    parts[#parts + 1] = showDuration(math.max(0, self.total - done) / rate) .. " left"
  end
  return printable(table.concat(parts, "  "))
end

---Reports that `done` steps are complete. Cheap enough to call at every step.
---@param done integer
---@param note? string such as the current loss
function Progress:update(done, note, ...)
  options.noMore("progress:update", 2, ...)
  options.argument("progress:update", "the steps done", done, doneRule)
  local now = oa.clock()
  if now - self.shownAt < (self.onTerminal and REDRAW_SECONDS or LINE_SECONDS) and done < self.total then
    return
  end
  self.shownAt = now
  local status = self:status(done, note, now - self.startedAt)
  if self.onTerminal then
    local filled = math.floor(BAR_WIDTH * math.min(1, done / self.total))
    local bar = ("█"):rep(filled) .. ("░"):rep(BAR_WIDTH - filled)
    io.stderr:write(ERASE_LINE .. WRAP_OFF .. bar .. " " .. status .. WRAP_ON)
  else
    io.stderr:write(status .. "\n")
  end
end

---Erases the bar until the next update.
function Progress:clear(...)
  options.noMore("progress:clear", 0, ...)
  if self.onTerminal then
    io.stderr:write(ERASE_LINE)
    self.shownAt = -math.huge
  end
end

---Prints a line on standard output, above the bar.
---@param line string
function Progress:log(line, ...)
  options.noMore("progress:log", 1, ...)
  self:clear()
  io.stdout:write(printable(line, true), "\n")
  io.stdout:flush()
end

local schema = options.declare("cli.progress", {
  from = options.natural(0),
  unit = options.string "steps",
  perStep = options.positive(1),
})

---Shows the count, the speed and the time left on standard error. On a terminal it redraws a bar; elsewhere it prints
---a plain line every ten seconds and at the end.
---@param total integer the last step
---@param given? {from?: integer, unit?: string, perStep?: number} the steps already done, and how to state the speed
---@return oa.cli.Progress
return function(total, given, ...)
  options.noMore("cli.progress", 2, ...)
  local now = oa.clock()
  return setmetatable({
    total = options.argument("cli.progress", "the total", total, options.count()),
    settings = options.check("cli.progress", given, schema),
    onTerminal = process.isTerminal "stderr",
    startedAt = now,
    shownAt = now,
  }, Progress)
end
