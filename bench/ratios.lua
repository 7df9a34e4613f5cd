local median = require "bench.median"

---Divides two sides' figures round by round. Gives the median, the lowest and the highest: "1.50 (1.20–1.60)".
---@param numerators number[]
---@param denominators number[]
---@param decimals? integer 2 by default
---@return string
return function(numerators, denominators, decimals)
  local ratios = {}
  for round, numerator in ipairs(numerators) do ratios[round] = numerator / denominators[round] end
  table.sort(ratios)
  local figure = "%." .. (decimals or 2) .. "f"
  return ("%s (%s–%s)"):format(figure, figure, figure):format(median(ratios), ratios[1], ratios[#ratios])
end
