-- Drives oa-lua on a real pseudo-terminal, which util-linux's `script` provides.
local support = require "spec.support"

local Terminal = {}
Terminal.__index = Terminal

local PROMPT = "\27[?2004h> "
local SECONDS = 60 -- after which a REPL that hangs is killed, and the test fails

---Starts a REPL and waits for its prompt. `environment` is shell assignments; `home` is a new folder by default.
function Terminal.open(environment, home)
  local folder = support.temporaryFolder()
  local screen = folder .. "/screen"
  local settings = "env -u OA_HISTORY -u NO_COLOR -u EDITRC LC_ALL=C TERM=xterm HOME=" .. support.quote(home or folder)
  local repl = ("stty columns 100 rows 50; exec %s %s %s"):format(settings, environment or "", support.binary)
  assert(select(2, support.run("mkfifo " .. support.quote(screen))))
  -- `cat` takes the keys that come too late, which would otherwise kill the test run with SIGPIPE.
  local command = "SHELL=/bin/sh timeout -s KILL %d script -qefc %s /dev/null > %s 2>&1; s=$?; cat > /dev/null; exit $s"
  local self = setmetatable({ home = home or folder }, Terminal)
  self.keyboard = assert(io.popen(command:format(SECONDS, support.quote(repl), support.quote(screen)), "w"))
  self.screen = assert(io.open(screen, "rb"))
  self:await()
  return self
end

function Terminal:type(keys)
  assert(self.keyboard:write(keys):flush())
end

---Reads on until `text` appears, by default a first prompt. Returns what came before it, with plain line ends.
function Terminal:await(text)
  text = text or PROMPT
  local seen = ""
  while seen:sub(-#text) ~= text do
    seen = seen .. (self.screen:read(1) or error(("%q never appeared after: %s"):format(text, seen), 2))
  end
  return (seen:sub(1, -#text - 1):gsub("\r", ""))
end

---Types keys and then Return. Returns what is printed in reply, up to the next prompt of either kind.
function Terminal:enter(keys)
  self:type(keys .. "\r")
  self:await("\27[?2004l")
  local reply = self:await("\27[?2004h")
  self:await("> ")
  return (reply:gsub("\n$", ""))
end

---Pastes as a terminal does once it has been asked to mark pastes, and presses Return.
function Terminal:paste(text)
  return self:enter("\27[200~" .. text:gsub("\n", "\r") .. "\27[201~")
end

---Presses Ctrl-C, after the moment that a person would take: by then the REPL is inside its op, or its read.
function Terminal:interrupt()
  support.run "sleep 0.05"
  self:type("\3")
end

---Leaves with Ctrl-D, and checks the exit status.
function Terminal:close()
  self:type("\4")
  local rest = self.screen:read("a")
  self.screen:close()
  assert(self.keyboard:close(), rest)
end

return Terminal
