// Every operation but `acquire`, which is in decisions.ts. Each takes one claim, or a bare key with no
// limits, and finds its own arguments in `claim.detail`. The methods of `RedisStore` write those details.
import { lateWrites, restore } from './recovery.js';
import { ALERT, append } from './replies.js';

export const operations = /* lua */ `
local function makeOperations()
  local operations = {}
${lateWrites}
  function operations.peek(claim)
    check(claim, 1)
    decide(claim, false)
  end

  -- Answers with the state of the claim's limits, whatever its amounts are.
  local function answerState(claim)
    for _, limit in ipairs(claim) do limit.amount = -1 end
    check(claim, 1)
    answer(claim, 0)
  end

  -- A window that was restored from a snapshot may hold the charge under another expiry than its
  -- receipt names. So what can't be found under that expiry comes off the oldest use.
  local function refund(limit, amount, expiresAt, chargedAt)
    local target, algorithm = max(0, limit.used - amount), limit.algorithm
    changed[limit.record] = true
    algorithm.refund(limit.usage, limit, amount, expiresAt, chargedAt)
    local left = measure(limit)
    while left > target and not algorithm.refills do
      algorithm.refund(limit.usage, limit, left - target, now + timeUntil(limit, left - 1))
      if measure(limit) >= left then break end
      left = limit.used
    end
  end
${restore}
  -- "holder" is set if additions are pending, and "firstHolder" names the charge itself. Each limit has
  -- its change, the expiry of its charge, and how much of that charge is pending.
  function operations.adjust(claim)
    local chargedAt, resetId, holder, firstHolder = unpack(claim.detail, 1, 4)
    -- A reset's id is its time. An id that is older than the charge has come back with a snapshot or a replica.
    local latestId = claim.record.reset and claim.record.reset[2] or resetId
    local isWiped = latestId ~= resetId and latestId >= chargedAt
    for n, limit in ipairs(claim) do
      local amount, expiresAt, pending = unpack(claim.detail[4 + n])
      local used = measure(limit)
      if amount > 0 then charge(limit, amount, holder)
      elseif amount < 0 and used > 0 and (expiresAt > now or limit.rates) and not isWiped then
        refund(limit, -amount, expiresAt, chargedAt)
      end
      local wasPending = amount < 0 and pending > 0 and getLedger().remove(limit.pending, firstHolder, pending)
      if wasPending and pending + amount > 0 and expiresAt > now then
        getLedger().put(limit.pending, firstHolder, pending + amount, min(expiresAt, now + leaseTtl))
      end
    end
    answerState(claim)
  end

  -- Only use from an outage has "expiresIn" and "age".
  function operations.record(claim)
    local holder, expiresIn, age = unpack(claim.detail)
    local isWiped = isOvertaken(claim.record, age, RESET_AT)
    for _, limit in ipairs(claim) do
      if limit.amount > 0 and (limit.held or not isWiped) then
        measure(limit)
        charge(limit, limit.amount, holder, expiresIn and now + expiresIn)
      end
    end
    answerState(claim)
  end

  -- The detail has each limit's alert levels, lowest first: a mark, and the final usage that reaches it.
  function operations.alert(claim)
    answerState(claim)
    local record = claim.record
    for n, limit in ipairs(claim) do
      local levels, id, before, finalUse = claim.detail[n], 'alert:' .. limit.id, 0, limit.used
      if #levels > 0 and limit.used > 0 then
        before = record[id] and record[id][2] or 0
        finalUse = max(0, limit.used - getLedger().total(limit.pending))
        for _, level in ipairs(levels) do
          if level[1] > before and level[2] <= finalUse then
            record[id], changed[record] = { limit.usage[EXPIRES_AT], level[1] }, true
          end
        end
      end
      ${append(ALERT, { mark: 'before', finalUse: 'finalUse' })}
    end
  end

  -- For a release and a renewal, the detail lists holdings: a ledger's suffix, a holder, an amount, an expiry.
  function operations.release(claim)
    for _, holding in ipairs(claim.detail) do getLedger().remove(claim.key .. holding[1], holding[2], holding[3]) end
  end

  function operations.renew(claim, mayBeLost)
    local ledger = getLedger()
    for _, holding in ipairs(claim.detail) do
      local suffix, holder, amount, expiresAt = unpack(holding)
      local key = claim.key .. suffix
      ledger.total(key)
      -- Permits, which have no expiry, are put back if Redis has lost them. A charge that has become final stays so.
      if expiresAt == 0 then
        ledger.put(key, holder, amount, now + leaseTtl)
      elseif expiresAt > now and (mayBeLost or ledger.remove(key, holder, amount)) then
        ledger.put(key, holder, amount, min(expiresAt, now + leaseTtl))
      end
    end
  end

  -- After an outage, pending charges are put back too, as they may have expired or been lost.
  function operations.reinstate(claim) operations.renew(claim, true) end

  -- With no heartbeat TTL, the process gives up its queue position.
  function operations.stand(claim)
    local id, waited, priority, heartbeatTtl, grace = unpack(claim.detail)
    claim.record[id] = heartbeatTtl and { now + heartbeatTtl, max(0, now - waited), grace, priority }
    changed[claim.record] = true
  end

  function operations.block(claim)
    local record, blockMs, cooldownMs, age, isPause = claim.record, unpack(claim.detail)
    if isOvertaken(record, age, UNBLOCKED_AT) then return end
    local function extend(id, duration)
      record[id] = { max(now + duration, record[id] and record[id][EXPIRES_AT] or 0) }
      -- This ban has to outlast a ban that a snapshot brought, if a newer snapshot takes that ban away.
      local note = id ~= 'quiet' and entryOf(record, 'restored:' .. id, 5)
      if note then note[USED] = max(note[USED], now + duration) end
    end
    if blockMs > 0 then extend('block', blockMs) end
    if blockMs > 0 and isPause then extend('pause', blockMs) end
    if cooldownMs > blockMs then extend('quiet', cooldownMs) end
    changed[record] = true
  end

  -- The detail of an unblock or a reset is its age. What was left of the block becomes a block cooldown.
  function operations.unblock(claim)
    local record = claim.record
    noteLifted(record, claim.detail, false)
    if not record.block then return end
    if not record.quiet or record.quiet[EXPIRES_AT] < record.block[EXPIRES_AT] then record.quiet = record.block end
    record.block, record.pause = nil, nil
  end

  -- Leaves its id for as long as the wiped charges would have lasted, so that their refunds are ignored.
  function operations.reset(claim)
    local record, latest = claim.record, now
    noteLifted(record, claim.detail, true)
    local resetId = max(now, record.reset and (record.reset[2] or 0) + 1 or 1)
    for id, usage in next, record do
      if not id:find('^wait:') and id ~= 'lifted' then
        latest, record[id] = max(latest, usage[EXPIRES_AT]), nil
      end
    end
    record.reset = { latest, resetId }
  end

  return operations
end
`;
