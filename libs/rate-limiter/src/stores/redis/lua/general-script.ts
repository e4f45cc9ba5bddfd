// The code that can carry out any batch. Its input is one JSON list in ARGV[3], which `command.ts` writes:
//
//   [leaseTtl, [terms, …], name, repeats, operand count, operand, …, name, repeats, …]
//
// Terms are a policy's limits and settings, sent once however many claims share them. An operand is four
// values: its key's index, its terms' index or 0, its amounts, and a detail that depends on the operation.
// The amounts are one number for all limits, or a list that may go on with the bounds of each limit's
// calendar. An amount of -1 only reads its limit.
//
// Redis runs a script from the top on each call, so every function that it declares costs time. Hence the
// algorithms, the ledger and the rarer operations are each built by a function, when first needed.
import { divide } from './arithmetic.js';
import { concurrency } from './concurrency.js';
import { decisions } from './decisions.js';
import { fixedWindow } from './fixed-window.js';
import { leakyBucket } from './leaky-bucket.js';
import { ledger } from './ledger.js';
import { operations } from './operations.js';
import { queuePositions } from './queue-positions.js';
import { records } from './records.js';
import { saveAndReply, startReply } from './replies.js';
import { slidingLog } from './sliding-log.js';
import { slidingWindow } from './sliding-window.js';
import { tokenBucket } from './token-bucket.js';

/** Each adds itself to `makers`, and mirrors its namesake in limits/algorithms, which explains the fields. */
const ALGORITHMS = [fixedWindow, slidingWindow, slidingLog, tokenBucket, leakyBucket, concurrency];

/** All that follows the `opening`. */
export const anyBatch = /* lua */ `${startReply}
local input = cjson.decode(ARGV[3])
local leaseTtl, makers, algorithms, claims = input[1], {}, {}, {}
${divide}${records}${ledger}${ALGORITHMS.join('')}${queuePositions}

for n, terms in ipairs(input[2]) do
  local blockMs, shadow, maxDelay, pending, position = unpack(terms, 1, 5)
  local claim = {
    blockMs = blockMs, shadow = shadow, maxDelay = maxDelay, isPending = pending == 'own', position = position,
    record = false, detail = false, grants = 0, status = 0, blockedMs = 0, ahead = 0,
  }
  for at = 6, #terms do
    local name, id, count, window, capacity, maxCharge, isShape, segments, months, calendar, stepped, suffix, rates, shortestPeriod = unpack(terms[at])
    for ends = 2, rates and #rates or 0, 2 do rates[ends] = now + rates[ends] end
    local algorithm = algorithms[name] or makers[name]()
    algorithms[name] = algorithm
    claim[at - 5] = {
      id = id, count = count, window = window, capacity = capacity, maxCharge = maxCharge,
      isShape = isShape, segments = segments, months = months or 0, calendar = calendar,
      stepped = stepped, rates = rates, shortestPeriod = shortestPeriod, suffix = suffix,
      algorithm = algorithm, fields = (algorithm.fields or 0) + segments, held = algorithm.held,
      pendingSuffix = pending ~= 'none' and not algorithm.held and ':' .. id .. '~pending',
    }
  end
  claims[n] = claim
end

-- Gives the operand at input[at] as a claim: a list of limits, with the key's record. Operands with the
-- same terms share one table, so a claim is good only until the next such operand is read.
local function claimAt(at)
  local index, claim, amounts = input[at], claims[input[at + 1]] or {}, input[at + 2]
  local record, list = records[index] or load(index), type(amounts) == 'table' and amounts
  claim.key, claim.record, claim.detail = KEYS[index], record, input[at + 3]
  for n = 1, #claim do
    local limit = claim[n]
    limit.record, limit.amount, limit.bounds = record, list and list[n] or amounts, list and list[#claim + n]
    limit.ledger = limit.suffix and claim.key .. limit.suffix
    limit.pending = limit.pendingSuffix and claim.key .. limit.pendingSuffix
    limit.expiresAt = 0
  end
  return claim
end
${decisions}${operations}
local at, operations = 3, nil
while input[at] do
  local name, repeats, operands = input[at], input[at + 1], input[at + 2]
  if name == 'acquire' then acquire(at + 3, operands, repeats)
  else
    operations = operations or makeOperations()
    operations[name](claimAt(at + 3))
  end
  at = at + 3 + 4 * operands
end
packRecords()
${saveAndReply}`;
