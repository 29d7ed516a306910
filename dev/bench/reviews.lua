-- wrk script: posts the review in the file args[1], with a new number wherever it holds args[2].
local pieces, sent = {}, 0

function init(args)
  local body = io.open(args[1]):read("*a")
  local text = wrk.format("POST", nil, { ["Content-Type"] = "application/json" }, body)
  for piece in (text .. args[2]):gmatch("(.-)" .. args[2]) do
    pieces[#pieces + 1] = piece
  end
  sent = os.time() % 1e5 * 1e7
end

function request()
  sent = sent + 1
  return table.concat(pieces, string.format("%012.0f", sent))
end

function done(summary, latency)
  local errors = summary.errors
  local failed = errors.connect + errors.read + errors.write + errors.status + errors.timeout
  print(string.format('{"requests":%d,"p99":%d,"failed":%d}',
    summary.requests, latency:percentile(99), failed))
end
