/** Each lease is a member of a ledger, and returns by itself unless its holder renews it. */
export const concurrency = /* lua */ `
function makers.concurrency()
  local ledger = ledgerFunctions()

  return {
    leased = true,
    inUse = function(usage, limit, key) return ledger.total(key) end,
    timeUntil = function() return UNKNOWN end,
    charge = function(usage, limit, inUse, amount, key, holder)
      ledger.put(key, holder, amount, now + leaseTtl)
      return 0
    end,
    release = function(amount, key, holder)
      ledger.remove(key, string.format('%s:%d', holder, amount))
    end,
  }
end
`;
