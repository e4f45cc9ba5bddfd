/**
 * Counts that are put back after a restart. Many processes may remember the same use, so the entry
 * `restored:<limit id>` says how much has been put back, and by a memory of which time.
 */
export const restoring = /* lua */ `
  local AMOUNT, AT, REMEMBERED, WRITTEN = 2, 3, 4, 5

  local function restoredOf(limit, index)
    local restored = records[index]['restored:' .. limit.id]
    return restored and #restored == 5 and restored
  end

  -- Use that was put back lapses at about its old time, so no receipt can find it. The oldest goes.
  local function refundOldest(limit, index, used, amount, lapsesAt)
    changed[index] = true
    if limit.algorithm.refills then return limit.refund(limit.usage, limit, amount, lapsesAt, now) end
    while amount > 0 and used > 0 do
      limit.refund(limit.usage, limit, amount, now + limit.timeUntil(limit.usage, limit, used - 1, used))
      local left = seek(limit, index, records[index])
      if left >= used then break end
      amount, used = amount - (used - left), left
    end
  end

  -- Says whether the charge is one that was put back.
  local function refundRestored(limit, index, used, amount, lapsesAt, chargedAt)
    local restored = restoredOf(limit, index)
    if not restored or chargedAt > restored[AT] then return false end
    refundOldest(limit, index, used, amount, lapsesAt)
    return true
  end

  -- What one process writes back after an outage is no part of what another remembers.
  local function noteLate(limit, index, amount)
    local record, id = records[index], 'late:' .. limit.id
    local late = record[id] and #record[id] == 3 and record[id] or { now + 60000, 0, stamp }
    record[id] = { late[EXPIRES_AT], late[AMOUNT] + amount, late[3] }
  end

  -- How much of a memory Redis has already. Older data that was kept is part of it.
  local function knownOf(limit, index, used, remembered, isPartlyKept)
    local restored, late = restoredOf(limit, index), records[index]['late:' .. limit.id]
    if restored and (not isPartlyKept or restored[WRITTEN] > remembered) then return restored end
    local since = late and #late == 3 and late[3] > remembered and late[AMOUNT] or 0
    return { 0, isPartlyKept and max(0, used - since) or 0, 0, 0 }
  end

  -- The total is what its process remembers of the limit, up to and with this amount. A later memory
  -- may show less than an earlier one, as reservations have been settled in between.
  local function restore(limit, index, amount, detail)
    local lapsesIn, total, age, _, remembered, isLast = unpack(detail)
    local lapsesAt, used = now + lapsesIn, seek(limit, index, records[index])
    local known = knownOf(limit, index, used, remembered, age)
    if known[REMEMBERED] > remembered then return end
    amount = min(amount, total - known[AMOUNT])
    if amount > 0 then
      local chargedUntil = charge(limit, index, used, amount, nil, lapsesAt)
      -- A call that came first has opened a window anew, which ends too late.
      if limit.algorithm.isWhole and not limit.calendar and chargedUntil > lapsesAt then
        limit.usage[EXPIRES_AT] = lapsesAt
      end
    elseif amount < 0 and isLast and not age and used > 0 then
      refundOldest(limit, index, used, -amount, limit.usage[EXPIRES_AT])
    else
      amount = 0
    end
    records[index]['restored:' .. limit.id] = {
      max(known[EXPIRES_AT], lapsesAt), known[AMOUNT] + amount, now, remembered, stamp,
    }
    changed[index] = true
  end
`;
