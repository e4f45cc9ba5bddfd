import type { AlgorithmName } from '../../../limits/limit.js';
import { arithmetic } from './arithmetic.js';
import { call } from './call.js';
import { concurrency } from './concurrency.js';
import { decisions } from './decisions.js';
import { fixedWindow } from './fixed-window.js';
import { leakyBucket } from './leaky-bucket.js';
import { ledger } from './ledger.js';
import { queuePositions } from './queue-positions.js';
import { records, soundRecord } from './records.js';
import { findReply, HEADER } from './replies.js';
import { slidingLog } from './sliding-log.js';
import { slidingWindow } from './sliding-window.js';
import { tokenBucket } from './token-bucket.js';

/** Each mirrors its namesake in limits/algorithms, where the fields are explained. */
export const ALGORITHMS: Record<AlgorithmName, string> = {
  fixedWindow,
  slidingWindow,
  slidingLog,
  tokenBucket,
  leakyBucket,
  concurrency,
};

/** How every script begins. `Batch` writes the input. */
export const opening = /* lua */ `${call}${findReply}
local EXPIRES_AT, USED, SINCE, POSITION, OPENED_AT = 1, 2, 3, 4, 5
local UNKNOWN = -1
local FITS, REFUSED, STARTED_BLOCK, TOO_MANY_SHAPES = 0, -1, -2, -3

local input = cjson.decode(ARGV[1])
local now, leaseTtl, allTerms = input[1], input[2], input[3]
-- A test's clock stands still while Redis's runs on, so its keys must not expire in earnest.
local time, slack = call('TIME'), 3600000
local stamp = time[1] * 1000000 + time[2]
if now < 0 then now, slack = math.floor(stamp / 1000), 0 end
-- Room for one answer, as a table is slow to grow.
local reply, length = { 0, now, stamp, kept and 1 or 0, 0, 0, 0, 0, 0, 0, 0 }, ${HEADER.size}
-- For each record that has changed, when it now expires.
local expiries, SAME_EXPIRY = {}, -1

-- A script is run afresh each time, so it builds only the algorithms that this batch uses.
local makers = {}
${arithmetic}${soundRecord}`;

const terms = /* lua */ `
local algorithms, termsOf = {}, {}
for n, packed in ipairs(allTerms) do
  local pending = packed[4]
  local terms = {
    blockMs = packed[1], shadow = packed[2], maxDelay = packed[3], isPending = pending == 2,
    place = packed[5],
  }
  for at = 6, #packed do
    local name, id, count, window, capacity, maxCharge, isShape, segments, months, calendar, stepped, suffix, rates, shortestPeriod = unpack(packed[at])
    for ends = 2, rates and #rates or 0, 2 do rates[ends] = now + rates[ends] end
    local algorithm = algorithms[name] or makers[name]()
    algorithms[name] = algorithm
    terms[at - 5] = {
      id = id, count = count, window = window, capacity = capacity, maxCharge = maxCharge,
      isShape = isShape, segments = segments, months = months or 0, calendar = calendar,
      stepped = stepped, rates = rates, shortestPeriod = shortestPeriod,
      suffix = suffix, fields = (algorithm.fields or 0) + segments,
      pending = pending > 0 and not algorithm.leased and ':' .. id .. '~pending',
      paced = algorithm.paced, leased = algorithm.leased, inUse = algorithm.inUse,
      timeUntil = algorithm.timeUntil, charge = algorithm.charge, refund = algorithm.refund,
      algorithm = algorithm,
    }
  end
  termsOf[n] = terms
end
`;

/** All that it takes to decide any claim on any record, with these algorithms' pieces. */
export function anyClaim(algorithms: readonly string[]): string {
  return [records, ledger, ...algorithms, queuePositions, decisions, terms].join('');
}
