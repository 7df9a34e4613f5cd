-- A series as it falls on an area of pixels: clipped, and thinned to what can be seen, so that what is drawn grows with
-- the area and not with the data. Positions run right and down from the area's corner.

local trace = {}

local floor, min, max = math.floor, math.min, math.max

-- How far outside the area, in its own lengths, a point is taken to lie at most. It keeps the arithmetic finite.
local FAR = 1e9

---@class oa.plot.Area
---@field x oa.plot.Axis
---@field y oa.plot.Axis
---@field width number
---@field height number

---A function from a point to its position.
---@param area oa.plot.Area
---@return fun(x: number, y: number): number, number
local function projection(area)
  local placeX, placeY, width, height = area.x.place, area.y.place, area.width, area.height
  ---@cast placeX -nil
  ---@cast placeY -nil
  return function(x, y)
    return max(-FAR, min(placeX(x), FAR)) * width, (1 - max(-FAR, min(placeY(y), FAR))) * height
  end
end

---Narrows the part `from` to `to` of a segment to where one of its coordinates lies in `[0, size]`.
---@param start number
---@param change number
---@param size number
---@param from number
---@param to number
---@return number from
---@return number to less than `from` if nothing is left
local function clipTo(start, change, size, from, to)
  if change == 0 then
    return from, (start < 0 or start > size) and -1 or to
  end
  local one, other = -start / change, (size - start) / change
  return max(from, min(one, other)), min(to, max(one, other))
end

---Collects what lies in the area of a line through the points that are added.
---@param area oa.plot.Area
---@param runs number[][]
---@return fun(x?: number, y?: number) add without a point, it ends the line
local function clipper(area, runs)
  local run, lastX, lastY = nil, nil, nil
  return function(x, y)
    if x and (x ~= lastX or y ~= lastY) then
      local startX, startY = lastX or x, lastY or y
      local dx, dy = x - startX, y - startY
      local from, to = clipTo(startY, dy, area.height, clipTo(startX, dx, area.width, 0, 1))
      if from <= to then
        if not run then
          run = { startX + from * dx, startY + from * dy }
          runs[#runs + 1] = run
        end
        run[#run + 1] = startX + to * dx
        run[#run + 1] = startY + to * dy
      end
      run = to == 1 and run or nil
    end
    run, lastX, lastY = x and run, x, x and y
  end
end

---The unbroken runs of a line, each a flat array x, y, x, y, ... of two points or more. Of successive points in one
---column of pixels only the first, the extremes and the last are kept, so no spike is lost.
---@param series oa.plot.Series
---@param area oa.plot.Area
---@return number[][]
function trace.line(series, area)
  local runs, project, ys = {}, projection(area), series.y
  local add = clipper(area, runs)
  local column, top, bottom, lastX, lastY = nil, 0, 0, 0, 0
  local function leaveColumn()
    if column and top < bottom then
      add(lastX, top)
      add(lastX, bottom)
    end
    add(column and lastX, lastY)
  end
  for index, value in ipairs(series.x) do
    if value == value then
      local x, y = project(value, ys[index])
      if floor(x) ~= column then
        leaveColumn()
        add(x, y)
        column, top, bottom = floor(x), math.huge, -math.huge
      else
        top, bottom = min(top, y), max(bottom, y)
      end
      lastX, lastY = x, y
    elseif column then
      leaveColumn()
      column = nil
    end
  end
  leaveColumn()
  return runs
end

---The points in the area as runs of no length, at most one to a pixel.
---@param series oa.plot.Series
---@param area oa.plot.Area
---@return number[][]
function trace.scatter(series, area)
  local runs, taken, project, ys = {}, {}, projection(area), series.y
  for index, value in ipairs(series.x) do
    if value == value then
      local x, y = project(value, ys[index])
      local pixel = floor(y) * (area.width + 1) + floor(x)
      if x >= 0 and x <= area.width and y >= 0 and y <= area.height and not taken[pixel] then
        taken[pixel] = true
        runs[#runs + 1] = { x, y, x, y }
      end
    end
  end
  return runs
end

---The bars that are not empty, which stand on the area's lower edge. Edges are whole, and a bar is a pixel at least.
---@param series oa.plot.Series
---@param area oa.plot.Area
---@return {left: integer, right: integer, top: integer}[]
function trace.bars(series, area)
  local bars, project = {}, projection(area)
  for index, count in ipairs(series.y) do
    local left, top = project(series.x[index], count)
    local right = project(series.x[index + 1], count)
    if count > 0 and right > 0 and left < area.width and top < area.height then
      left = min(floor(max(left, 0) + 0.5), area.width - 1)
      right = max(floor(min(right, area.width) + 0.5), left + 1)
      bars[#bars + 1] = { left = left, right = right, top = min(floor(max(top, 0) + 0.5), area.height - 1) }
    end
  end
  return bars
end

return trace
