-- Looks after the file at `--out`: one run at a time writes it, and no save costs a better model its last copy.
--
-- A sound save always goes to `--out`, so that a run can go on from its latest step. Beside run.safetensors can be
--   run.oa-best.safetensors      the run's best save, while the latest is worse;
--   run.oa-replaced.safetensors  what `--overwrite` replaces, until the new run has ended and done as well;
--   run.oa-last.safetensors      the save that made way when a diverging run put a better one back.
-- Where an earlier run has left one of the last two, a later run numbers its own: run.oa-replaced-2.safetensors.

local oa = require "oa"
local divergence = dofile(arg[0]:match "^(.-)[^/]*$" .. "common/divergence.lua")
local cli = oa.cli

---The steps for which a run may stay far above its lowest losses.
local PATIENCE = 200

---@class SavedKind
---@field name string such as "a checkpoint"
---@field recognizes fun(metadata: table<string, string>): boolean
---@field advice string how to go on when such a file is there

---@class Training
---@field validationAtStart number
---@field trainingAtStart number
---@field trainingLoss fun(): number of the present weights, on the same training data at every call
---@field write fun(validationLoss: number?) saves to `--out`
---@field lossOf? fun(path: string): number? the validation loss of a save, if it compares with this run's
---@field resumedLoss? number the validation loss of the save that this run goes on from

---@class Keeper
---@field private out string
---@field private resumes boolean
---@field private training Training
---@field private replaced string the tag of what this run replaces
---@field private savedLoss? number of this run's save at `out`
---@field private bestLoss? number of the best one, if that is another
---@field private lowestTraining number
---@field private worseSince? integer
local Keeper = {}
Keeper.__index = Keeper

---@param path string
---@return boolean
local function exists(path)
  local file = io.open(path, "rb")
  return file ~= nil and file:close() ~= nil
end

---Stops a run that would replace a file of its own kind unasked, or any other, such as the text or a model, at all.
---@param flags table<string, any>
---@param kind SavedKind
local function protect(flags, kind)
  local file = io.open(flags.out, "rb")
  if not file then
    return
  end
  local hasContents, unreadable = file:read(0)
  file:close()
  local loaded, _, metadata = pcall(oa.load, flags.out, { mmap = true })
  if (hasContents or unreadable) and not (loaded and metadata and kind.recognizes(metadata)) then
    cli.fail("%s exists and is not %s; choose another --out", flags.out, kind.name)
  elseif not flags.overwrite then
    cli.fail("%s exists; %s, or choose another --out", flags.out, kind.advice)
  end
end

---Takes `--out` for this process, and finds out now rather than after the training whether it can be written.
---@param flags table<string, any> with `out`, and perhaps `resume` and `overwrite`
---@param kind SavedKind
---@return Keeper
function Keeper.claim(flags, kind)
  if flags.resume and flags.overwrite then
    cli.fail "--resume and --overwrite exclude each other"
  elseif flags.out == "" or flags.out:lower():find "%.np[yz]$" or flags.out:lower():find "%.gguf$" then
    cli.fail('--out must name a safetensors file, got "%s"', flags.out)
  end
  cli.claim(flags.out)
  if not flags.resume then
    protect(flags, kind)
  end
  if exists(flags.out) then
    local file, problem = io.open(flags.out, "r+b")
    assert(file or cli.fail("cannot write %s", problem)):close()
  end
  local self = setmetatable({ out = flags.out, resumes = flags.resume }, Keeper)
  if not (flags.resume or flags.overwrite) and exists(self:beside "best") then
    cli.fail("%s is the best save of an earlier run; rename it, or choose another --out", self:beside "best")
  end
  return self
end

---@private
---@param tag string
---@return string
function Keeper:beside(tag)
  local stem = self.out:gsub("%.safetensors$", "")
  return stem .. ".oa-" .. tag .. self.out:sub(#stem + 1)
end

---@private
---@param path string
---@return number?
function Keeper:lossOf(path)
  return self.training.lossOf and exists(path) and self.training.lossOf(path) or nil
end

---The first of `tag`, `tag-2` and so on that has no files, or only one that is known to be no better than `loss`.
---@private
---@param tag string
---@param loss? number
---@return string free
---@return string previous
function Keeper:freeTag(tag, loss)
  local function isTaken(name)
    local isWorse = loss and (self:lossOf(self:beside(name)) or -math.huge) >= loss
    return exists(self:beside(name)) and not isWorse or exists(self:beside(name .. "-best"))
  end
  local free, previous, number = tag, tag, 1
  while isTaken(free) do
    free, previous, number = ("%s-%d"):format(tag, number + 1), free, number + 1
  end
  return free, previous
end

---From here on a signal is only a request to stop.
---@param training Training
function Keeper:begin(training)
  self.training, self.savedLoss = training, training.resumedLoss
  self.bestLoss = self.resumes and self:lossOf(self:beside "best") or nil
  local free, previous = self:freeTag("replaced", not self.resumes and self:lossOf(self.out) or nil)
  self.replaced = self.resumes and previous or free
  self.lowestTraining = training.resumedLoss and training.trainingLoss() or training.trainingAtStart
  cli.trapInterrupt()
end

---@private
---@return number loss of this run's best save, or infinity
function Keeper:lowest()
  return math.min(self.savedLoss or math.huge, self.bestLoss or math.huge)
end

---@private
---@param loss number? nil if it is not known well enough to rank the save
function Keeper:save(loss)
  local rank, best = loss or math.huge, self:beside "best"
  if not self.savedLoss and exists(self.out) then
    cli.copyFile(self.out, self:beside(self.replaced))
  elseif self.savedLoss and self.savedLoss < math.min(rank, self.bestLoss or math.huge) then
    cli.copyFile(self.out, best)
    self.bestLoss = self.savedLoss
  end
  if not self.savedLoss then
    os.rename(best, self:beside(self.replaced .. "-best"))
  end
  self.training.write(loss)
  self.savedLoss = rank
  if self.bestLoss and rank <= self.bestLoss then
    os.remove(best)
    self.bestLoss = nil
  end
end

---Leaves the best model at `--out`. A replaced file whose loss does not compare counts as the better one.
---@private
---@return string outcome
function Keeper:putBestBack()
  if not self.savedLoss then
    return exists(self.out) and self.out .. " stays as it was" or "nothing was saved"
  end
  local best, replaced, last = self:beside "best", self:beside(self.replaced), self:beside((self:freeTag "last"))
  local ownLoss = self:lowest()
  local outcome = ("%s holds the best save, with a validation loss of %.4f"):format(self.out, ownLoss)
  local returning, leaving, leavingLoss = ownLoss < self.savedLoss and best, self.out, self.savedLoss
  if exists(replaced) and (self:lossOf(replaced) or -math.huge) <= ownLoss then
    returning, leaving, leavingLoss = replaced, returning or self.out, ownLoss
    outcome = self.out .. " is as it was before --overwrite"
  end
  if not returning then
    return outcome
  elseif leavingLoss < self.training.validationAtStart then
    cli.copyFile(leaving, last)
    outcome = ("%s, and %s has a save with %.4f"):format(outcome, last, leavingLoss)
  end
  cli.copyFile(returning, self.out)
  os.remove(returning)
  os.remove(best)
  if returning == replaced then
    os.rename(self:beside(self.replaced .. "-best"), best)
  end
  return outcome
end

---@private
---@param step integer
---@param loss number
function Keeper:fail(step, loss)
  local cause = divergence.describe(step, loss, math.min(self:lowest(), self.training.validationAtStart))
  local advice = self.resumes and "start anew, with a lower --lr" or "try a lower --lr"
  cli.fail("%s; %s; %s", cause, self:putBestBack(), advice)
end

---Ends the run if the loss of a step is not finite.
---@param step integer
---@param loss number
---@return number loss
function Keeper:check(step, loss)
  if loss - loss ~= 0 then
    self:fail(step, loss)
  end
  return loss
end

---Saves a model that is sound, passes over one that may recover, and else ends the run. Overfitting also raises the
---validation loss, but not the training loss, so both must have risen.
---@param step integer
---@param loss number the validation loss
---@param given {isLast: boolean, isRough?: boolean} whether the run stops here, and whether the loss was taken in haste
---@return boolean saved
function Keeper:offer(step, loss, given)
  local training = self.training
  local isWorse = divergence.isWorse(self:check(step, loss), training.validationAtStart, self:lowest())
  local trainingLoss = self:check(step, training.trainingLoss())
  self.lowestTraining = math.min(self.lowestTraining, trainingLoss)
  if not (isWorse and divergence.isWorse(trainingLoss, training.trainingAtStart, self.lowestTraining)) then
    self.worseSince = nil
    self:save(not given.isRough and loss or nil)
    return true
  end
  self.worseSince = self.worseSince or step
  local isOutOfTime = given.isLast or step >= self.worseSince + PATIENCE
  if isOutOfTime or divergence.isHopeless(trainingLoss, training.trainingAtStart) then
    self:fail(step, loss)
  end
  return false
end

---For a run that has ended well: lets go of what it replaced if it has done as well, and names the files that remain.
function Keeper:finish()
  for _, replaced in ipairs { self:beside(self.replaced), self:beside(self.replaced .. "-best") } do
    local replacedLoss = self:lossOf(replaced)
    if replacedLoss and not divergence.isWorse(self:lowest(), replacedLoss) then
      os.remove(replaced)
    elseif exists(replaced) then
      print(cli.printable(("What --overwrite replaced may be better, and is kept as %s"):format(replaced)))
    end
  end
  if self.bestLoss then
    print(cli.printable(("The best save, with a loss of %.4f, is %s"):format(self.bestLoss, self:beside "best")))
  end
end

return Keeper
