-- wrk URL -- BODY JSON_LENGTH ANSWER: posts one request again and again, and prints the figures as JSON.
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
  wrk.method, wrk.body = "POST", read(arguments[1])
  if arguments[2] ~= "0" then wrk.headers["Inference-Header-Content-Length"] = arguments[2] end
  if not arguments[3] then return end -- looking at each response would slow a fast run
  local answer = read(arguments[3])
  response = function(_, _, body)
    if body ~= answer then wrong = wrong + 1 end
    table.insert(ends, now())
  end
end

function done(summary, latency)
  local errors, thread = summary.errors, threads[1]
  local failed = errors.connect + errors.read + errors.write + errors.status + errors.timeout + thread:get("wrong")
  print(string.format('{"throughput": %f, "median_us": %d, "failed": %d, "ends": [%s]}',
    1e6 * summary.requests / summary.duration, latency:percentile(50), failed, table.concat(thread:get("ends"), ",")))
end
