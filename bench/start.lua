-- Computes a first result and exits: run.lua times the whole process. start.py is its twin.
local oa = require "oa"

assert(oa.ones { 2 }:sum():scalar() == 2)
print("peakKib=" .. require "bench.resident"())
