local oa = require "oa"
local options = require "oa.options"
local raise = require("oa.native").raise
local state = require "oa.state"

---The keys and values of the positions that one attention layer has seen. Its storage is made on first use.
---@class oa.nn.KVCache
---@field capacity integer the positions it can hold
---@field private used integer
---@field private keys? oa.Matrix `[B, Hkv, capacity, D]`
---@field private values? oa.Matrix
local KVCache = {}
KVCache.__index = KVCache

---@param capacity integer
---@return oa.nn.KVCache
function KVCache.new(capacity)
  capacity = options.argument("nn.KVCache", "capacity", capacity, options.count())
  return setmetatable({ capacity = capacity, used = 0 }, KVCache)
end

---The positions it holds.
---@return integer
function KVCache:length()
  return self.used
end

---Forgets all positions and keeps the storage.
function KVCache:reset()
  self.used = 0
end

---Stores new positions, and returns views of all that are held.
---@param keys oa.Matrix `[B, Hkv, S, D]`
---@param values oa.Matrix
---@return oa.Matrix keys
---@return oa.Matrix values
function KVCache:append(keys, values)
  local shape = keys:shape()
  local start, stop = self.used, self.used + shape[3]
  if keys:requiresGrad() then
    raise "nn.KVCache: a cache passes no gradient; call the model inside oa.noGrad"
  elseif stop > self.capacity then
    raise(("nn.KVCache: %d positions after %d exceed the capacity of %d"):format(shape[3], start, self.capacity))
  end
  if not self.keys then
    shape[3] = self.capacity
    self.keys = state.makeOn(keys:device(), oa.empty, shape, keys:dtype())
    self.values = state.makeOn(keys:device(), oa.empty, shape, keys:dtype())
    self.keys:keep()
    self.values:keep()
  elseif shape[1] ~= #self.keys then
    raise(("nn.KVCache: it holds a batch of %d, got a batch of %d"):format(#self.keys, shape[1]))
  end
  local added, held = { {}, {}, { start, stop } }, { {}, {}, { 0, stop } }
  self.keys:assign(keys, added)
  self.values:assign(values, added)
  self.used = stop
  return self.keys:subscript(held), self.values:subscript(held)
end

return KVCache
