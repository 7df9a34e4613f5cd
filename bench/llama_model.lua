-- Prints the folder of a model of the hub, which it downloads if the cache lacks it. Usage: llama_model.lua NAME
local oa = require "oa"

oa.models.fromPretrained(arg[1])
print((require("oa.binary.hub").open(arg[1], "main", oa.cli.fail)("config.json"):match "(.*)/"))
