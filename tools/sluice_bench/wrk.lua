-- wrk URL -- ANSWER (BODY JSON_LENGTH)...: posts the requests in turn, and prints the figures as JSON.
local ffi = require("ffi")
ffi.cdef("struct moment { long seconds, nanoseconds; }; int clock_gettime(int, struct moment*);")

local threads = {}
wrong, ends = 0, {}

local function read(path)
  local file = assert(io.open(path, "rb"))
  local bytes = file:read("*a")
  file:close()
  return bytes
end

local function now()
  local moment = ffi.new("struct moment")
  ffi.C.clock_gettime(1, moment)
  return tonumber(moment.seconds) + tonumber(moment.nanoseconds) / 1e9
end

function setup(thread) table.insert(threads, thread) end

function init(arguments)
  local requests, sent = {}, 0
  for i = 2, #arguments, 2 do
    wrk.method, wrk.body = "POST", read(arguments[i])
    if arguments[i + 1] ~= "0" then wrk.headers["Inference-Header-Content-Length"] = arguments[i + 1] end
    table.insert(requests, wrk.format())
  end
  if #requests > 1 then
    request = function()
      sent = sent + 1
      return requests[sent % #requests + 1]
    end
  end
  if arguments[1] == "" then return end -- looking at each response would slow a fast run
  local answer = read(arguments[1])
  response = function(_, _, body)
    if #requests == 1 and body ~= answer then wrong = wrong + 1 end
    table.insert(ends, now())
  end
end

function done(summary, latency)
  local errors, thread = summary.errors, threads[1]
  local failed = errors.connect + errors.read + errors.write + errors.status + errors.timeout + thread:get("wrong")
  print(string.format('{"throughput": %f, "median_us": %d, "failed": %d, "ends": [%s]}',
    1e6 * summary.requests / summary.duration, latency:percentile(50), failed, table.concat(thread:get("ends"), ",")))
end
