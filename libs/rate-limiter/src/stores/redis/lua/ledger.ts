/**
 * A sorted set for what a few numbers can't hold: the log's entries, permits and pending charges.
 * Each member is `name:amount`, scored by the time it returns. The member `sum` keeps their total
 * as a negative score, out of the way of any time.
 */
export const ledger = /* lua */ `
local ledger
local function getLedger()
  if ledger then return ledger end
  ledger = {}
  -- Any write lifts a full Redis's memory check, a removal too. So begin with one that it refuses.
  call('SET', replyKey, '', 'NX', 'PX', '1')

  local function amountOf(member)
    local amount = tonumber(member:match(':(%d+)$'))
    return amount and amount < 2^53 and amount or 0
  end
  ledger.amountOf = amountOf

  -- The stored sum. A ledger of the wrong type, or with a sum that can't be, is deleted.
  local function sumOf(key)
    local stored = redis.pcall('ZSCORE', key, 'sum')
    if not stored then return nil end
    -- Any other error is Redis's to raise.
    if type(stored) == 'table' and not stored.err:find('WRONGTYPE') then call('ZSCORE', key, 'sum') end
    local sum = tonumber(stored)
    if sum and sum % 1 == 0 and sum <= 0 and sum > -2^53 then return sum end
    call('DEL', key)
  end

  -- Drops what has returned, and gives the total of the rest.
  function ledger.total(key)
    local sum = sumOf(key)
    if not sum then return 0 end
    local returned = call('ZRANGEBYSCORE', key, '(0', now)
    if #returned == 0 then return -sum end
    local freed = 0
    for _, member in ipairs(returned) do freed = freed + amountOf(member) end
    call('ZINCRBY', key, freed, 'sum')
    call('ZREMRANGEBYSCORE', key, '(0', now)
    return max(0, -sum - freed)
  end

  -- Adds a member, or moves its time if it is there.
  function ledger.put(key, name, amount, returnsAt)
    if call('ZADD', key, returnsAt, string.format('%s:%d', name, amount)) == 1 then
      call('ZINCRBY', key, -amount, 'sum')
    end
    if call('PTTL', key) < returnsAt - now + slack then
      call('PEXPIRE', key, returnsAt - now + slack)
    end
  end

  -- Says whether the member was there.
  function ledger.remove(key, name, amount)
    if not sumOf(key) or call('ZREM', key, string.format('%s:%d', name, amount)) == 0 then
      return false
    end
    if tonumber(call('ZINCRBY', key, amount, 'sum')) >= 0 then call('DEL', key) end
    return true
  end

  return ledger
end
`;
