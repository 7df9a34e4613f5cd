-- Prints the folder of a model of the hub, which it downloads if the cache lacks it. Usage: llama_model.lua NAME
local oa = require "oa"

oa.models.fromPretrained(arg[1])
local model = { repository = arg[1], revision = "main", first = "config.json", fail = oa.cli.fail }
print((require("oa.binary.hub").read(model, function(locate) return locate "config.json" end):match "(.*)/"))
