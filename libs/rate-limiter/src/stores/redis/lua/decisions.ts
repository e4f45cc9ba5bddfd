// Deciding a claim takes three steps, so that a call with several claims can be charged whole or not at all.
// `check` finds what is in use and whether the amounts fit. `decide` then charges the claim, or starts the
// block that its refusal calls for. `answer` writes the result into the reply. Each step leaves what it has
// found on the claim and its limits, in fields such as `claim.status` and `limit.used`, for the next.
import { MAX_SHAPES } from '../../../engine/store.js';
import { ANSWER, append, READING, STATUS } from './replies.js';

export const decisions = /* lua */ `
-- Finds the limit's entry in the record, and gives the permits in use.
local function measure(limit)
  local usage = limit.record[limit.id]
  if usage and (#usage ~= limit.fields or usage[EXPIRES_AT] <= now) then usage = false end
  limit.usage = usage or false
  limit.used = (usage or limit.held) and limit.algorithm.inUse(usage, limit) or 0
  return limit.used
end

local function timeUntil(limit, target)
  return limit.algorithm.timeUntil(limit.usage, limit, target, limit.used)
end

-- Charges a limit that has just been measured. A holder names the charge in a ledger: the permits of
-- a concurrency limit, or else a pending charge. An expiry is given for use that was made earlier.
local function charge(limit, amount, holder, expiresAt)
  local record, used, algorithm = limit.record, limit.used, limit.algorithm
  limit.used = used + amount
  if limit.held then return algorithm.hold(limit, amount, holder) end
  if not limit.usage then
    limit.usage = {}
    for at = 1, limit.fields do limit.usage[at] = 0 end
    record[limit.id] = limit.usage
  end
  changed[record] = true
  -- A calendar window's entry goes when its period ends, but the next period has to know that end.
  local period = limit.shortestPeriod and 'period:' .. limit.id
  limit.lastEnd = period and record[period] and record[period][2]
  expiresAt = (expiresAt and algorithm.chargeLate or algorithm.charge)(limit.usage, limit, used, amount, expiresAt)
  limit.expiresAt = expiresAt
  if period then record[period] = { expiresAt + limit.shortestPeriod, expiresAt } end
  if limit.pending then
    local ledger = getLedger()
    -- With nothing in use, any pending charges are from before a reset.
    if ledger.total(limit.pending) > 0 and used == 0 then call('DEL', limit.pending) end
    if holder then ledger.put(limit.pending, holder, amount, min(expiresAt, now + leaseTtl)) end
  end
end

local function hasTooManyShapes(record, added)
  for id, usage in next, record do
    if usage[EXPIRES_AT] > now and id:find('^%l%d') then added = added + 1 end
  end
  return added > ${MAX_SHAPES}
end

-- Sets claim.grants to the number of the claim's repeats that fit: 3 of 5 for a cost of 2 with 7 left.
local function check(claim, repeats)
  local record, added = claim.record, 0
  claim.blockedMs = record.block and max(0, record.block[EXPIRES_AT] - now) or 0
  if claim.blockedMs > 0 then repeats = 0 end
  for n = 1, #claim do
    local limit = claim[n]
    local used, amount = measure(limit), limit.amount
    -- A leaky bucket whose next turn is too far ahead has no room until that turn.
    local isEarly = limit.algorithm.paced and used > 0 and timeUntil(limit, 0) > claim.maxDelay
    local room = isEarly and 0 or limit.capacity - amount
    limit.waitMs, limit.isPending = 0, false
    if amount < 0 then -- only read
    elseif amount > limit.maxCharge then
      limit.waitMs, repeats = math.huge, 0
    elseif used > room then
      limit.waitMs, repeats = timeUntil(limit, room), 0
      limit.isPending = limit.pending and used - getLedger().total(limit.pending) <= room
    elseif repeats > 1 and amount > 0 then
      repeats = min(repeats, floor((limit.capacity - used) / amount))
    end
    if amount > 0 and limit.isShape and not limit.usage then added = added + 1 end
  end
  local refusal = ${STATUS.refused}
  if added > 0 and hasTooManyShapes(record, added) then refusal, repeats = ${STATUS.tooManyShapes}, 0 end
  claim.ahead = claim.position and countAhead(record, claim.position, repeats > 0) or 0
  claim.grants = claim.ahead > 0 and 0 or repeats
  claim.status = claim.grants > 0 and ${STATUS.fits} or refusal
end

-- A bucket keeps an old plan's rate until it is next charged. So a refused claim charges it 0, or the
-- retry time that the refusal gives would be one at the old rate.
local function startNewRates(claim)
  for n = 1, #claim do
    local limit = claim[n]
    if limit.used > 0 and limit.changing and limit.changing ~= limit.rates then
      charge(limit, 0)
      check(claim, 1)
    end
  end
end

-- Starts the block that a refusal calls for. The block cooldown, which is stored as "quiet", lasts until
-- the refused claim would fit. Without it, a retry just after a 1-minute block for an hourly limit would start another.
local function startBlock(claim)
  local record, longest, isFinal = claim.record, 0, false
  for _, limit in ipairs(claim) do
    if limit.amount > limit.maxCharge then return end
    if limit.waitMs > 0 and not limit.held then
      -- A count from a snapshot refuses calls but starts no block, as a newer snapshot may yet lower it.
      isFinal = isFinal or not (limit.isPending or record['restored:' .. limit.id])
      longest = max(longest, limit.waitMs)
    end
  end
  local cooldownEnd = record.quiet and record.quiet[EXPIRES_AT] or 0
  if not isFinal or (cooldownEnd > now and claim.blockedMs == 0) then return end
  if claim.blockedMs == 0 then
    record.block, changed[record] = { now + claim.blockMs }, true
    claim.status, claim.blockedMs = ${STATUS.startedBlock}, claim.blockMs
  end
  if now + longest > max(cooldownEnd, record.block[EXPIRES_AT]) then
    record.quiet, changed[record] = { now + longest }, true
  end
end

local function answer(claim, delayMs)
  local record = claim.record
  local isPaused = claim.status ~= ${STATUS.startedBlock} and claim.blockedMs > 0 and record.pause and record.pause[EXPIRES_AT] > now
  ${append(ANSWER, {
    status: 'claim.status',
    grants: 'claim.grants',
    isPaused: 'isPaused and 1 or 0',
    blockedMs: 'claim.blockedMs',
    ahead: 'claim.ahead',
    delayMs: 'delayMs',
    resetId: 'record.reset and record.reset[2] or 0',
  })}
  for n = 1, #claim do
    local limit = claim[n]
    local target = (limit.used < limit.capacity and limit.used or limit.capacity) - 1
    local resetMs = target >= 0 and not limit.held and timeUntil(limit, target) or 0
    ${append(READING, {
      isPending: 'limit.isPending and 1 or 0',
      used: 'limit.used',
      resetMs: 'resetMs',
      waitMs: 'limit.waitMs',
      expiresAt: 'limit.expiresAt',
    })}
  end
end

-- Charges as many repeats as were found to fit, unless the call as a whole is refused. The detail is a holder.
local function decide(claim, isAdmitted)
  local delayMs = 0
  if isAdmitted and claim.grants > 0 then
    claim.status = ${STATUS.charged}
    for n = 1, #claim do
      local limit = claim[n]
      if limit.amount > 0 then
        if limit.algorithm.paced and limit.used > 0 then delayMs = max(delayMs, timeUntil(limit, 0)) end
        charge(limit, limit.amount * claim.grants, (limit.held or claim.isPending) and claim.detail)
        if claim.record.quiet and not limit.held then claim.record.quiet = nil end
      end
    end
  elseif claim.blockMs > 0 then startBlock(claim) end
  answer(claim, delayMs)
end

-- One call's claims. Only a call with one claim is repeated. If 3 of 5 repeats pass, a second answer is for the other 2.
local function acquire(first, operands, repeats)
  local last, isAdmitted, claim = first + 4 * operands - 1, true, nil
  for at = first, last, 4 do
    claim = claimAt(at)
    check(claim, repeats)
    if claim.grants == 0 then startNewRates(claim) end
    isAdmitted = isAdmitted and (claim.grants > 0 or claim.shadow)
  end
  for at = first, last, 4 do decide(claims[input[at + 1]], isAdmitted) end
  if claim.grants > 0 and claim.grants < repeats then acquire(first, 1, 1) end
end
`;
