/** Each call's permits are a member of a ledger, and return by themselves unless their process renews them. */
export const concurrency = /* lua */ `
function makers.concurrency()
  local ledger = getLedger()
  return {
    held = true,
    inUse = function(_, limit) return ledger.total(limit.ledger) end,
    timeUntil = function() return math.huge end,
    hold = function(limit, amount, holder) ledger.put(limit.ledger, holder, amount, now + leaseTtl) end,
  }
end
`;
