-- busted's output: a line per spec file, then each failure, then "N passed, N failed".
return function()
  local busted = require "busted"
  local handler = require "busted.outputHandlers.base"()
  local before

  local function totals()
    return handler.successesCount, handler.failuresCount + handler.errorsCount, handler.pendingsCount
  end

  local function startFile(file)
    before = { totals() }
    io.write(("%-44s"):format(file.name))
    io.flush()
    return nil, true
  end

  local function endFile(file)
    local passed, failed, pending = totals()
    local line = ("%5.1f s %5d ok"):format(file.duration, passed - before[1])
    if pending > before[3] then line = line .. (", %d pending"):format(pending - before[3]) end
    if failed > before[2] then line = line .. (", %d FAILED"):format(failed - before[2]) end
    print(line)
    return nil, true
  end

  local function printProblem(problem)
    local trace = problem.element.trace or {} -- a file that does not load has no line
    local place = trace.currentline and (" (%s:%d)"):format(trace.short_src, trace.currentline) or ""
    print(("\nFAILED: %s%s\n%s"):format(problem.name, place, tostring(problem.message)))
  end

  local function summarize()
    for _, problem in ipairs(handler.failures) do printProblem(problem) end
    for _, problem in ipairs(handler.errors) do printProblem(problem) end
    local passed, failed, pending = totals()
    print(pending > 0 and ("\n%d pending"):format(pending) or "")
    print(("%d passed, %d failed"):format(passed, failed))
    return nil, true
  end

  busted.subscribe({ "file", "start" }, startFile)
  busted.subscribe({ "file", "end" }, endFile)
  busted.subscribe({ "suite", "end" }, summarize)
  return handler
end
