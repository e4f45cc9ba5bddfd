import { MAX_LOG_ENTRIES } from '../../../limits/algorithms/sliding-log.js';

/** The entries are in a ledger, which counts only while the usage lasts: a reset voids it. */
export const slidingLog = /* lua */ `
function makers.slidingLog()
  local ledger = makeLedger()

  -- Changes the one entry that returns at a time.
  local function change(key, returnsAt, by)
    local member = redis.call('ZRANGEBYSCORE', key, returnsAt, returnsAt)[1]
    local amount = (member and ledger.amountOf(member) or 0) + by
    if amount > 0 then ledger.put(key, string.format('%d', returnsAt), amount, returnsAt) end
    if member then ledger.remove(key, member) end
  end

  return {
    fields = 1,
    inUse = function(usage, limit) return ledger.total(limit.ledger) end,
    timeUntil = function(usage, limit, target, inUse)
      local from, page = 1, 2
      repeat
        local entries = redis.call('ZRANGE', limit.ledger, from, from + page - 1, 'WITHSCORES')
        for at = 1, #entries, 2 do
          inUse = inUse - ledger.amountOf(entries[at])
          if inUse <= target then return entries[at + 1] - now end
        end
        from, page = from + page, page * 4
      until #entries == 0
      return usage[EXPIRES_AT] - now
    end,
    charge = function(usage, limit, inUse, amount)
      if inUse == 0 then redis.call('DEL', limit.ledger) end
      if limit.count > ${MAX_LOG_ENTRIES} and redis.call('ZCARD', limit.ledger) > ${MAX_LOG_ENTRIES} then
        local newest = redis.call('ZRANGE', limit.ledger, -1, -1)[1]
        ledger.remove(limit.ledger, newest)
        amount = amount + ledger.amountOf(newest)
      end
      change(limit.ledger, now + limit.window, amount)
      usage[EXPIRES_AT] = max(usage[EXPIRES_AT], now + limit.window)
      return now + limit.window
    end,
    refund = function(usage, limit, amount, lapsesAt)
      change(limit.ledger, lapsesAt, -amount)
    end,
  }
end
`;
