-- Reads the machine code that RADV lists for a pipeline.

---A loop runs from a label to the last branch back to it.
---@param lines string[]
---@return table<integer, integer> ends the last line of each loop, by its first
local function findLoops(lines)
  local labels, ends = {}, {}
  for number, line in ipairs(lines) do
    local label, target = line:match "^(BB%d+):", line:match "^%s*s_c?branch%S* (BB%d+)"
    if label then labels[label] = number end
    if labels[target] then ends[labels[target]] = number end
  end
  return ends
end

---Of the loop with the most multiply-adds, and of several such the shortest, which is the innermost. With one row of
---activations each weight is one multiply-add; a quantized block's scale adds one for every 8 to 32 of them.
---@param lines string[]
---@return number ratio infinite if no loop multiplies
local function instructionsPerMultiplyAdd(lines)
  local mostSums, fewestInstructions = 0, math.huge
  for first, last in pairs(findLoops(lines)) do
    local sums, instructions = 0, 0
    for number = first, last do
      local name = lines[number]:match "^%s*v_(%S+)"
      if name then instructions = instructions + 1 end
      if name and name:find "^fma.*f32" then sums = sums + 1 end
    end
    if sums > mostSums or sums == mostSums and instructions < fewestInstructions then
      mostSums, fewestInstructions = sums, instructions
    end
  end
  return fewestInstructions / mostSums
end

return { instructionsPerMultiplyAdd = instructionsPerMultiplyAdd }
