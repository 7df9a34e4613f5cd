-- Notices that a model is no longer the one that computed a state. Private to the library.

local fingerprint = require("oa.native").fingerprint
local options = require "oa.options"
local tree = require "oa.nn.tree"

---Where a model holds its layers and matrices, in flat arrays that are quick to go through after every token.
---@class oa.models.Snapshot
---@field model oa.nn.Module
---@field private withBuffers boolean
---@field private holders table[]
---@field private keys any[]
---@field private values any[]
---@field private matrices oa.Matrix[]
---@field private fingerprint integer of where the matrices are and how often they were written
local Snapshot = {}
Snapshot.__index = Snapshot

---@private
---@param holder table
---@param key any
function Snapshot:watch(holder, key)
  local index = #self.holders + 1
  self.holders[index], self.keys[index], self.values[index] = holder, key, holder[key]
end

---Watches the ways from `node` to layers and matrices.
---@private
---@param node table
---@param leads table<table, boolean> for the nodes met so far, whether there is such a way
---@return boolean
function Snapshot:descend(node, leads)
  if leads[node] ~= nil then
    return leads[node]
  end
  leads[node] = tree.records[node] ~= nil
  for key, value in tree.fieldsOf(node) do
    if tree.roles[value] or (tree.records[value] or options.isPlainTable(value)) and self:descend(value, leads) then
      self:watch(node, key)
      local role = tree.roles[value]
      self.matrices[#self.matrices + 1] = role and (self.withBuffers or role ~= "buffer") and value or nil
      leads[node] = true
    end
  end
  local record = tree.records[node]
  for key, rule in pairs(record and record.rules or {}) do
    if rule.accepts then -- a setting that `forward` reads, or a bias that may be added
      self:watch(node, key)
    end
  end
  if leads[node] and rawget(node, 1) ~= nil then
    self:watch(node, #node + 1) -- where a layer would be appended
  end
  return leads[node]
end

---@param model oa.nn.Module
---@param withBuffers boolean whether writes to buffers count too
---@return oa.models.Snapshot
function Snapshot.of(model, withBuffers)
  local self = setmetatable({ model = model, holders = {}, keys = {}, values = {}, matrices = {} }, Snapshot)
  self.withBuffers = withBuffers
  self:descend(model, {})
  self:acceptWrites()
  return self
end

---For after a call of the model, which may write to buffers of its own.
function Snapshot:acceptWrites()
  self.fingerprint = fingerprint(self.matrices)
end

---Whether no matrix has been written or moved, and no layer, matrix or setting replaced.
---@return boolean
function Snapshot:isCurrent()
  local keys, values = self.keys, self.values
  for index, holder in ipairs(self.holders) do
    if not rawequal(holder[keys[index]], values[index]) then
      return false
    end
  end
  return self.fingerprint == fingerprint(self.matrices)
end

return Snapshot
