-- A language model of long short-term memory cells.

---@class oa.models.LSTM: oa.models.Recurrent
local LSTM = require("oa.models.recurrent"):extend "LSTM"

LSTM.architecture = "lstm"
LSTM.Layers = require("oa.nn").LSTM

return LSTM
