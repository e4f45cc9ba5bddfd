/**
 * Counts that are put back after a restart. Many processes may remember the same use, so the entry
 * `restored:<limit id>` says how much has been put back, and when it last was.
 */
export const restoring = /* lua */ `
  local AMOUNT, AT = 2, 3

  -- The total is what its process remembers of the limit, up to and with this amount. Older
  -- data that was kept is part of it, as is what had been put back when the process last saw the key.
  local function restore(limit, index, amount, lapsesAt, total, seenAt)
    local record, id = records[index], 'restored:' .. limit.id
    local used, before = seek(limit, index, record), record[id]
    if not before or #before ~= 3 or before[AT] <= (seenAt or -1) then before = { 0, seenAt and used or 0 } end
    amount = min(amount, total - before[AMOUNT])
    if amount <= 0 then return end
    local chargedUntil = charge(limit, index, used, amount, nil, lapsesAt)
    -- A call that came first has opened a window anew, which ends too late.
    if limit.algorithm.isWhole and not limit.calendar and chargedUntil > lapsesAt then
      limit.usage[EXPIRES_AT] = lapsesAt
    end
    record[id] = { max(before[EXPIRES_AT], min(lapsesAt, limit.usage[EXPIRES_AT])), before[AMOUNT] + amount, now }
  end

  -- A charge that was put back lapses at about its old time, so its receipt can't find it. The
  -- refund goes to the oldest use. Says whether the charge is such a one.
  local function refundRestored(limit, index, used, amount, lapsesAt, chargedAt)
    local restored = records[index]['restored:' .. limit.id]
    if not restored or #restored ~= 3 or chargedAt > restored[AT] then return false end
    if limit.algorithm.refills then
      limit.refund(limit.usage, limit, amount, lapsesAt, now)
      return true
    end
    while amount > 0 and used > 0 do
      limit.refund(limit.usage, limit, amount, now + limit.timeUntil(limit.usage, limit, used - 1, used))
      local left = seek(limit, index, records[index])
      if left >= used then break end
      amount, used = amount - (used - left), left
    end
    return true
  end
`;
