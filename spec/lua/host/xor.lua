-- Learns exclusive or, and prints the four answers. It needs only the libraries base, string, table and math.
local oa = oa or require "oa" -- luacheck: ignore 113 (a host may have defined it)
local nn, optim = oa.nn, oa.optim

oa.setRngSeed(1)
local inputs = oa.matrix { { 0, 0 }, { 0, 1 }, { 1, 0 }, { 1, 1 } }
local targets = oa.matrix { { 0 }, { 1 }, { 1 }, { 0 } }
local model = nn.Sequential { nn.Linear(2, 16), nn.Tanh(), nn.Linear(16, 1) }
local optimizer = optim.Adam(model:parameters(), { lr = 0.02 })
for _ = 1, 300 do
  optimizer:zeroGrad()
  oa.mseLoss(model(inputs), targets):backward()
  optimizer:step()
end
for row = 0, 3 do print(math.floor(model(inputs):at(row, 0) + 0.5)) end
