import { arithmetic } from './arithmetic.js';
import { concurrency } from './concurrency.js';
import { decisions } from './decisions.js';
import { fixedWindow } from './fixed-window.js';
import { leakyBucket } from './leaky-bucket.js';
import { ledger } from './ledger.js';
import { lines } from './lines.js';
import { operations } from './operations.js';
import { records } from './records.js';
import { slidingLog } from './sliding-log.js';
import { slidingWindow } from './sliding-window.js';
import { tokenBucket } from './token-bucket.js';
import { call } from './call.js';
import { endWithReply, findReply } from './replies.js';

// Each algorithm mirrors its namesake in limits/algorithms, where the fields are explained.
// `Batch` writes the arguments.

const start = /* lua */ `
local EXPIRES_AT, USED, SINCE, POSITION, OPENED_AT = 1, 2, 3, 4, 5
local UNKNOWN = -1

local input = cjson.decode(ARGV[1])
local now, leaseTtl, allTerms = input[1], input[2], input[3]
-- A test's clock stands still while Redis's runs on, so its keys must not expire in earnest.
local slack = 3600000
if now < 0 then
  local time = call('TIME')
  now, slack = time[1] * 1000 + math.floor(time[2] / 1000), 0
end

-- A script is run afresh each time, so it builds only the algorithms that this batch uses.
local makers = {}
`;

const run = /* lua */ `
local algorithms = {}
for n, packed in ipairs(allTerms) do
  local pending = packed[4]
  local terms = {
    blockMs = packed[1], shadow = packed[2], mayWait = packed[3], isPending = pending == 2,
    place = packed[5],
  }
  for at = 6, #packed do
    local name, id, count, window, capacity, maxCharge, isShape, segments, months, calendar, stepped, suffix = unpack(packed[at])
    local algorithm = algorithms[name] or makers[name]()
    algorithms[name] = algorithm
    terms[at - 5] = {
      id = id, count = count, window = window, capacity = capacity, maxCharge = maxCharge,
      isShape = isShape, segments = segments, months = months or 0, calendar = calendar,
      stepped = stepped, suffix = suffix, fields = (algorithm.fields or 0) + segments,
      pending = pending > 0 and not algorithm.leased and ':' .. id .. '~pending',
      paced = algorithm.paced, leased = algorithm.leased, inUse = algorithm.inUse,
      timeUntil = algorithm.timeUntil, charge = algorithm.charge, refund = algorithm.refund,
      algorithm = algorithm,
    }
  end
  allTerms[n] = terms
end

local at, last, operations = 4, #input, nil
while at < last do
  local name, count = input[at], input[at + 1]
  if name == 0 then
    acquireAlone(input[at + 2], allTerms[input[at + 3]], input[at + 4], input[at + 5], count)
    at = at + 6
  else
    operations = operations or makeOperations()
    operations[name](at + 2, count)
    at = at + 2 + count * 4
  end
end
`;

const pieces = [
  call,
  findReply,
  start,
  arithmetic,
  records,
  ledger,
  fixedWindow,
  slidingWindow,
  slidingLog,
  tokenBucket,
  leakyBucket,
  concurrency,
  lines,
  decisions,
  operations,
  run,
  endWithReply,
];

/** The one script that carries out every batch. */
export const SCRIPT = pieces.join('');
