-- A language model of long short-term memory cells.

---@class oa.models.LSTM: oa.models.Recurrent
local LSTM = require("oa.models.recurrent"):extend "LSTM"

LSTM.name, LSTM.architecture = "LSTM", "lstm"

return LSTM
