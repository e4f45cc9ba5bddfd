import { MAX_SHAPES } from '../../../engine/store.js';

/**
 * Deciding claims. A claim is four values in `input`: its key's index, its terms' index, its
 * amounts and a detail. The amounts are a list, or one number for all limits; -1 leaves one alone.
 * A list may go on with the bounds of each limit's calendar.
 *
 * `replies.ts` has the start and the end of `reply`. An answer in it is three numbers, and three more for each limit.
 * - Charged: how often, the delay, and the reset mark; then what is in use, the time to reset, and
 *   when the charge lapses.
 * - Otherwise: a status, the block that is left (negative for a pause), and the processes ahead; then what is in use, the
 *   time to reset, and the wait, which is -1 - wait if only pending charges cause it.
 */
export const decisions = /* lua */ `
-- Points a limit at a key, and gives the permits in use there.
local function seek(limit, index, record)
  local usage = record[limit.id]
  if usage and (#usage ~= limit.fields or usage[EXPIRES_AT] <= now) then usage = false end
  limit.usage = usage or false
  if limit.suffix then limit.ledger, limit.index = KEYS[index] .. limit.suffix, index end
  return (usage or limit.leased) and limit.inUse(usage, limit) or 0
end

local function useCalendars(terms, amounts)
  if type(amounts) ~= 'table' then return end
  for n = 1, #terms do terms[n].bounds = amounts[#terms + n] end
end

-- With a lapse time, it is for use that was made earlier.
local function charge(limit, index, used, amount, holder, lapsesAt)
  if limit.leased then return limit.charge(nil, limit, used, amount, holder) end
  local record = records[index]
  if not limit.usage then
    limit.usage = {}
    for at = 1, limit.fields do limit.usage[at] = 0 end
    record[limit.id] = limit.usage
  end
  changed[index] = true
  -- A calendar window's entry goes when its period ends, but the next period has to know that end.
  local period = limit.shortestPeriod and 'period:' .. limit.id
  limit.lastEnd = period and record[period] and record[period][2]
  lapsesAt = (lapsesAt and limit.algorithm.chargeLate or limit.charge)(limit.usage, limit, used, amount, lapsesAt)
  if period then record[period] = { lapsesAt + limit.shortestPeriod, lapsesAt } end
  if limit.pending then
    local ledger, key = getLedger(), KEYS[index] .. limit.pending
    -- With nothing in use, what is pending is from before a reset.
    if ledger.total(key) > 0 and used == 0 then call('DEL', key) end
    if holder then ledger.put(key, holder, amount, min(lapsesAt, now + leaseTtl)) end
  end
  return lapsesAt
end

local function hasTooManyShapes(record, added)
  for id, usage in next, record do
    if usage[EXPIRES_AT] > now and id:find('^%l%d') then added = added + 1 end
  end
  return added > ${MAX_SHAPES}
end

-- Starts a claim's answer, and gives how many of so many repeats of it fit.
local function read(index, terms, amounts, repeats)
  local record, start, added = records[index] or load(index), length, 0
  local list = type(amounts) == 'table' and amounts
  local blocked = record.block and max(0, record.block[EXPIRES_AT] - now) or 0
  if blocked > 0 then repeats = 0 end
  reply[start + 1], reply[start + 2], reply[start + 3] = 0, record.pause and record.pause[EXPIRES_AT] > now and -blocked or blocked, 0
  for n = 1, #terms do
    local limit, slot = terms[n], start + 1 + n * 3
    local used, amount, wait = seek(limit, index, record), list and list[n] or amounts, 0
    local isEarly = limit.paced and used > 0 and limit.timeUntil(limit.usage, limit, 0, used) > terms.maxDelay
    local room = isEarly and 0 or limit.capacity - amount
    if amount < 0 then -- only read
    elseif amount > limit.maxCharge then
      wait, repeats = UNKNOWN, 0
    elseif used > room then
      wait, repeats = limit.timeUntil(limit.usage, limit, room, used), 0
      if limit.pending and used - getLedger().total(KEYS[index] .. limit.pending) <= room then
        wait = -1 - wait
      end
    elseif repeats > 1 and amount > 0 then
      repeats = min(repeats, floor((limit.capacity - used) / amount))
    end
    if amount > 0 and limit.isShape and not limit.usage then added = added + 1 end
    reply[slot] = used
    reply[slot + 1] = 0
    reply[slot + 2] = wait
  end
  length = start + 3 + #terms * 3
  local status = REFUSED
  if added > 0 and hasTooManyShapes(record, added) then status, repeats = TOO_MANY_SHAPES, 0 end
  if terms.place then
    reply[start + 3] = countAhead(index, terms.place, repeats > 0)
    if reply[start + 3] > 0 then repeats = 0 end
  end
  reply[start + 1] = repeats > 0 and FITS or status
  return repeats
end

-- Like read. A refusal also starts a new plan's rates, so that the time that it gives comes true.
local function readToCharge(index, terms, amounts, repeats)
  local start = length
  local grants = read(index, terms, amounts, repeats)
  for n = 1, grants == 0 and #terms or 0 do
    local limit, used = terms[n], reply[start + 1 + n * 3]
    if used > 0 and limit.changing and limit.changing ~= limit.rates then
      charge(limit, index, used, 0)
      length = start
      read(index, terms, amounts, repeats)
    end
  end
  return grants
end

-- Starts the block that a refusal calls for. The quiet time keeps retries from starting another.
local function startBlock(index, terms, amounts, start)
  local record, longest, isFinal = records[index], 0, false
  for n = 1, #terms do
    local wait = reply[start + 3 + n * 3]
    local amount = type(amounts) == 'table' and amounts[n] or amounts
    if amount > terms[n].maxCharge then return end
    -- A count from a snapshot refuses calls but starts no block, as a newer snapshot may yet lower it.
    isFinal = isFinal or (wait > 0 and not record['restored:' .. terms[n].id])
    longest = max(longest, wait, -1 - wait)
  end
  local isBlocked, quiet = reply[start + 2] ~= 0, record.quiet and record.quiet[EXPIRES_AT] or 0
  if not isFinal or (quiet > now and not isBlocked) then return end
  if not isBlocked then
    record.block = { now + terms.blockMs }
    reply[start + 1], reply[start + 2] = STARTED_BLOCK, terms.blockMs
    changed[index] = true
  end
  if now + longest > max(quiet, record.block[EXPIRES_AT]) then
    record.quiet, changed[index] = { now + longest }, true
  end
end

-- Charges a claim that was read so many times, and completes the answer that follows reply[start].
local function finish(index, terms, amounts, holder, start, grants)
  local record, list = records[index], type(amounts) == 'table' and amounts
  if grants > 0 then
    reply[start + 1], reply[start + 3] = grants, record.reset and record.reset[2] or 0
  elseif terms.blockMs > 0 then
    startBlock(index, terms, amounts, start)
  end
  for n = 1, #terms do
    local limit, slot = terms[n], start + 1 + n * 3
    local used, amount = reply[slot], (list and list[n] or amounts) * grants
    if amount > 0 then
      if limit.paced and used > 0 then
        reply[start + 2] = max(reply[start + 2], limit.timeUntil(limit.usage, limit, 0, used))
      end
      reply[slot + 2] = charge(limit, index, used, amount, (limit.leased or terms.isPending) and holder)
      used = used + amount
      reply[slot] = used
      if record.quiet and not limit.leased then record.quiet = nil end
    end
    local target = (used < limit.capacity and used or limit.capacity) - 1
    if target >= 0 and not limit.leased then
      reply[slot + 1] = limit.timeUntil(limit.usage, limit, target, used)
    end
  end
end

-- One claim, made so many times. If only some pass, a second answer is for the rest.
local function acquireAlone(index, terms, amounts, holder, repeats)
  local start = length
  useCalendars(terms, amounts)
  local grants = readToCharge(index, terms, amounts, repeats)
  finish(index, terms, amounts, holder, start, grants)
  if grants > 0 and grants < repeats then acquireAlone(index, terms, amounts, holder, 1) end
end
`;
