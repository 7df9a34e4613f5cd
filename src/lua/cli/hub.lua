-- Fetches the files of a model from Hugging Face, or the hub at HF_ENDPOINT, into a cache.
--
-- Beside a file's place, `.part` holds what has arrived, `.version` says of which version of the file that is, and
-- `.absent` records that the hub has no such file. A file has its own name only once it is whole.

local oa = require "oa"
local files = require "oa.native.files"
local http = require "oa.native.http"

local hub = {}

local MEGABYTE = 1000000
local OK, PARTIAL, NOT_FOUND, BAD_RANGE = 200, 206, 404, 416
local NO_ACCESS = "; the model does not exist, or is private or gated and needs HF_TOKEN"
local HINTS = { [401] = NO_ACCESS, [403] = NO_ACCESS }

---@alias oa.hub.Fail fun(message: string, ...: any)

---@param name string
---@return string?
local function setting(name)
  local value = os.getenv(name)
  return value ~= "" and value or nil
end

---@param text string
---@return string
local function escape(text)
  return (text:gsub("[^%w._~-]", function(character) return ("%%%02X"):format(character:byte()) end))
end

---@param path string
---@return string?
local function readSmall(path)
  local file <close> = io.open(path, "rb")
  return file and file:read "a"
end

---One file on its way.
---@class oa.hub.Download
---@field name string
---@field url string
---@field path string
---@field fail oa.hub.Fail
---@field furthest integer the most bytes that an attempt has ended with
---@field problem? string why the last transfer broke off
local Download = {}
Download.__index = Download

---Passes on the result of a file operation, or raises its problem.
---@generic T
---@param result T?
---@param problem? string
---@return T
function Download:check(result, problem)
  return result or self.fail("cannot write %s to the cache: %s", self.name, problem)
end

---@param path string
---@param contents string
function Download:writeSmall(path, contents)
  local file = self:check(io.open(path, "wb"))
  self:check(file:write(contents))
  self:check(file:close())
end

---@class oa.hub.Response
---@field status integer
---@field first integer the offset of its body in the file
---@field size? integer of the whole file
---@field version string its size and what else identifies the file's contents

---@param headers string those of every redirection, and then of the answer
---@return oa.hub.Response
local function lastResponse(headers)
  local status, lines = ("\n" .. headers):match "^.*\nHTTP/%S+ (%d+)(.*)$"
  local fields = {}
  for name, value in (lines or ""):gmatch "\n([%w-]+):[ \t]*([^\r\n]*)" do
    fields[name:lower()] = value
  end
  local first, size = (fields["content-range"] or ""):match "^bytes (%d+)%-%d+/(%d+)"
  size = size or fields["content-length"]
  return {
    status = tonumber(status) or 0,
    first = tonumber(first) or 0,
    size = size and math.tointeger(tonumber(size)),
    version = ("%s %s"):format(size, fields.etag or fields["last-modified"]),
  }
end

---Waits for the answer. Returns it, and an iterator over the pieces of its body, of which some are empty.
---@param transfer any
---@return oa.hub.Response
---@return fun(): string?
function Download:await(transfer)
  local headers, waiting, over = "", "", false
  local function receive()
    local more
    more, waiting, over, self.problem = transfer:receive()
    headers = headers .. more
  end
  while waiting == "" and not over do
    receive()
  end
  return lastResponse(headers), function()
    if waiting == "" and over then
      return nil
    elseif waiting == "" then
      receive()
    end
    local piece = waiting
    waiting = ""
    return piece
  end
end

---@param part file*
---@param response oa.hub.Response
---@param pieces fun(): string?
function Download:store(part, response, pieces)
  local megabytes, from = (response.size or 0) // MEGABYTE, response.first // MEGABYTE
  local progress = megabytes > 0 and oa.cli.progress(megabytes, { from = from, unit = "MB" })
  local shown = from
  for piece in pieces do
    self:check(part:write(piece))
    self:check(part:flush())
    local done = part:seek "end" // MEGABYTE
    if progress and done > shown then
      shown = done
      progress:update(done, "MB of " .. self.name)
    end
  end
  if progress then
    progress:clear()
  end
end

---Asks once for what `part` lacks.
---@param part file*
---@return "whole"|"absent"|"again"
function Download:attempt(part)
  local held, token, headers = part:seek "end", setting "HF_TOKEN", {}
  headers[#headers + 1] = token and "Authorization: Bearer " .. token:gsub("%s", "")
  headers[#headers + 1] = held > 0 and ("Range: bytes=%d-"):format(held) or nil
  local transfer <close> = http.get(self.url, headers)
  local response, pieces = self:await(transfer)
  local status = response.status
  local continues = status == PARTIAL and response.first == held
    and response.version == readSmall(self.path .. ".version")
  if status == NOT_FOUND then
    return "absent"
  elseif held > 0 and not continues and (status == OK or status == PARTIAL or status == BAD_RANGE) then
    self:writeSmall(self.path .. ".part", "") -- The file has changed, or the server cannot resume.
    if status ~= OK then
      return "again"
    end
  elseif status ~= OK and not continues then
    local reason = self.problem or ("HTTP status %d%s"):format(status, HINTS[status] or "")
    self.fail("cannot download %s: %s", self.url, reason)
  end
  self:writeSmall(self.path .. ".version", response.version)
  self:store(part, response, pieces)
  local stored = part:seek "end"
  if not self.problem and stored == (response.size or stored) then
    return "whole"
  elseif stored <= self.furthest or not response.size then
    self.fail("the download of %s broke off: %s; run again to resume", self.url, self.problem or "it is incomplete")
  end
  self.furthest = stored
  return "again"
end

---Tries for as long as each attempt gets further.
---@return boolean found
function Download:run()
  for slash in self.path:gmatch ".()/" do
    self:check(http.makeFolder(self.path:sub(1, slash - 1)))
  end
  local part <close> = self:check(io.open(self.path .. ".part", "ab"))
  self:check(http.lock(part))
  local outcome = files.kind(self.path) and "done by another process" or "again"
  while outcome == "again" do
    outcome = self:attempt(part)
  end
  if outcome == "whole" then
    self:check(http.sync(part))
    self:check(os.rename(self.path .. ".part", self.path))
  end
  os.remove(self.path .. ".part")
  os.remove(self.path .. ".version")
  return outcome ~= "absent"
end

---@param fail oa.hub.Fail
---@return string
local function cacheFolder(fail)
  local home = setting "HOME"
  local caches = setting "XDG_CACHE_HOME" or home and home .. "/.cache"
  return (caches or fail "there is no place for downloads; set HOME or XDG_CACHE_HOME") .. "/oa-lua/models"
end

---Returns a function from the name of one of a model's files to its path in the cache, or to nil if the model has no
---such file. What the cache knows is not asked again.
---@param repository string "owner/name"
---@param revision string a branch, a tag or a commit
---@param fail oa.hub.Fail
---@return oa.models.Locate
function hub.open(repository, revision, fail)
  local endpoint = (setting "HF_ENDPOINT" or "https://huggingface.co"):gsub("/+$", "")
  local folder = ("%s/%s/%s/"):format(cacheFolder(fail), repository, escape(revision))
  return function(name)
    if ("/%s/%s/"):format(revision, name):find "/%.*/" then
      fail('"%s" at the revision "%s" is not the name of a file of %s', name, revision, repository)
    end
    local path = folder .. name
    if files.kind(path) or files.kind(path .. ".absent") then
      return files.kind(path) and path
    end
    local url = ("%s/%s/resolve/%s/%s"):format(endpoint, repository, escape(revision), (name:gsub("[^/]+", escape)))
    local download = setmetatable({ name = name, url = url, path = path, fail = fail, furthest = 0 }, Download)
    if download:run() then
      return path
    elseif files.kind(folder .. "config.json") then -- A model that is not there at all may yet come.
      download:writeSmall(path .. ".absent", "")
    end
  end
end

return hub
