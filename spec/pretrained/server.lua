-- A model hub on the loopback interface, for download_spec.lua. It prints its port, and serves the files below the
-- folder arg[1] as those of "tiny/<subfolder>", each behind a redirection. The file `fault` there changes how it
-- answers, and `log` lists what it was asked.
local socket = require "socket"

local root = arg[1]
local IDLE_SECONDS, CUT = 60, 20000

local function read(name)
  local file <close> = io.open(root .. "/" .. name, "rb")
  return file and file:read "a"
end

local function reply(client, status, headers, body, sent)
  local head = ("HTTP/1.1 %s\r\nConnection: close\r\nContent-Length: %d\r\n%s\r\n"):format(status, #body, headers)
  client:send(head .. body:sub(1, sent))
end

local function serveFile(client, name, fields)
  local body, fault = read(name), read "fault"
  local first = fault ~= "ignore ranges" and tonumber((fields.range or ""):match "^bytes=(%d+)%-$") or 0
  local headers = ('ETag: "%s"\r\n'):format(read "version" or "1")
  local log <close> = assert(io.open(root .. "/log", "a"))
  log:write(("%s from %d\n"):format(name, first)):flush()
  if not body then
    return reply(client, "404 Not Found", "", "no such file")
  elseif fault == "gated" and fields.authorization ~= "Bearer secret" then
    return reply(client, "401 Unauthorized", "", "who are you?")
  elseif first > 0 then
    headers = headers .. ("Content-Range: bytes %d-%d/%d\r\n"):format(first, #body - 1, #body)
  end
  local sent = fault == "drop" and CUT or fault == "stall" and math.max(0, CUT - first) or -1
  reply(client, first > 0 and "206 Partial Content" or "200 OK", headers, body:sub(first + 1), sent)
end

local server = assert(socket.bind("127.0.0.1", 0))
server:settimeout(IDLE_SECONDS)
print((select(2, server:getsockname())))
io.flush()

for client in function() return server:accept() end do
  local path, fields = client:receive():match "^GET (%S+)", {}
  for line in function() return client:receive():match "^.+$" end do
    fields[line:match("^[^:]*"):lower()] = line:match ": (.*)$"
  end
  local model, file = path:match "^/tiny/([^/]+)/resolve/[^/]+/(.*)$"
  if path == "/quit" then
    break
  elseif model then
    reply(client, "302 Found", ("Location: /files/%s/%s\r\n"):format(model, file), "moved")
  else
    serveFile(client, path:match "^/files/(.*)$" or "nothing", fields)
  end
  client:close()
end
