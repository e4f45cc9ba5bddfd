/** Each lease is a member of a ledger, and returns by itself unless its holder renews it. */
export const concurrency = /* lua */ `
function makers.concurrency()
  local ledger = makeLedger()

  return {
    leased = true,
    inUse = function(usage, limit) return ledger.total(limit.ledger) end,
    timeUntil = function() return UNKNOWN end,
    charge = function(usage, limit, inUse, amount, holder)
      ledger.put(limit.ledger, holder, amount, now + leaseTtl)
      return 0
    end,
    release = function(key, amount, holder)
      ledger.remove(key, string.format('%s:%d', holder, amount))
    end,
    -- This also puts back a lease that Redis has lost, or let expire during an outage.
    renew = function(key, amount, holder)
      ledger.total(key)
      ledger.put(key, holder, amount, now + leaseTtl)
    end,
  }
end
`;
