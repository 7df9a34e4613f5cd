-- A language model of gated recurrent units.

---@class oa.models.GRU: oa.models.Recurrent
local GRU = require("oa.models.recurrent"):extend "GRU"

GRU.architecture = "gru"
GRU.Layers = require("oa.nn").GRU

return GRU
