-- A language model of plain tanh cells.

---@class oa.models.RNN: oa.models.Recurrent
local RNN = require("oa.models.recurrent"):extend "RNN"

RNN.architecture = "rnn"
RNN.Layers = require("oa.nn").RNN

return RNN
