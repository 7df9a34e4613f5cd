-- The pictures of the training examples: checking where they go, and drawing a loss curve.

local cli = require("oa").cli

local pictures = {}

---@type oa.cli.Flag
pictures.flag = { name = "plot", placeholder = "FILE", help = "also write the loss curve, as .svg or .png" }

---@type oa.cli.Flag
pictures.overwriteFlag = { name = "overwrite", type = "boolean", help = "replace pictures that exist" }

---Fails now rather than after the training if the picture that a flag names cannot be written, or if another run
---is going to write it.
---@param flags table<string, any>
---@param name string
function pictures.check(flags, name)
  local path = flags[name]
  if not path then
    return
  elseif not (path:lower():find "%.svg$" or path:lower():find "%.png$") then
    cli.fail("%s must end in .svg or .png, got %s", cli.flagName(name), path)
  end
  for other, value in pairs(flags) do
    if other ~= name and value == path then
      cli.fail("%s and %s both name %s", cli.flagName(name), cli.flagName(other), path)
    end
  end
  cli.claim(path)
  local earlier = io.open(path, "rb")
  local file, problem = io.open(path, "ab")
  if not file then
    return cli.fail("cannot write %s", problem)
  end
  file:close()
  if earlier then
    earlier:close()
  else
    os.remove(path)
  end
end

---Checks the pictures of `--out` and `--plot`, which may replace a file only with `--overwrite`.
---@param flags table<string, any>
function pictures.checkNew(flags)
  for _, name in ipairs { "out", "plot" } do
    pictures.check(flags, name)
    local earlier = flags[name] and not flags.overwrite and io.open(flags[name], "rb")
    if earlier then
      earlier:close()
      cli.fail("%s exists; replace it with --overwrite, or choose another %s", flags[name], cli.flagName(name))
    end
  end
end

---Draws the figure on standard output, and into the file of `--plot` if there is one.
---@param figure oa.plot.Figure
---@param flags table<string, any>
function pictures.show(figure, flags)
  if flags.plot then
    figure:save(flags.plot) -- First, since printing ends a process whose reader has left.
  end
  figure:show { height = 12 }
end

return pictures
