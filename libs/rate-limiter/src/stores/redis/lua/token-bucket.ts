export const tokenBucket = /* lua */ `
function makers.tokenBucket()
  local function refillTime(usage, limit, target)
    local tokens, count, window = usage[USED] - target, limit.count, limit.window
    local time = limit.stepped and ceil(tokens / count) * window
      or divide(tokens - 1, window, window - usage[POSITION] + count - 1, count)
    return usage[SINCE] + min(time, MAX_WAIT)
  end

  return {
    fields = 5,
    inUse = function(usage, limit)
      local elapsed = max(0, now - usage[SINCE])
      local refilled = limit.stepped and floor(elapsed / limit.window) * limit.count
        or divide(elapsed, limit.count, usage[POSITION], limit.window)
      return max(0, usage[USED] - refilled)
    end,
    timeUntil = function(usage, limit, target)
      return min(usage[EXPIRES_AT], refillTime(usage, limit, target)) - now
    end,
    charge = function(usage, limit, inUse, amount)
      local elapsed = max(0, now - usage[SINCE])
      if inUse == 0 then
        usage[SINCE], usage[POSITION], usage[OPENED_AT] = now, 0, now
      elseif limit.stepped then
        usage[SINCE] = usage[SINCE] + elapsed - elapsed % limit.window
      else
        local _, progress = divide(elapsed, limit.count, usage[POSITION], limit.window)
        usage[SINCE], usage[POSITION] = usage[SINCE] + elapsed, progress
      end
      usage[USED] = inUse + amount
      usage[EXPIRES_AT] = refillTime(usage, limit, 0)
      return usage[EXPIRES_AT]
    end,
    refund = function(usage, limit, amount, lapsesAt, chargedAt)
      if chargedAt < usage[OPENED_AT] then return end
      local outstanding = limit.stepped and ceil((lapsesAt - now) / limit.window) * limit.count
        or divide(lapsesAt - now, limit.count, limit.window - 1, limit.window)
      usage[USED] = max(0, usage[USED] - min(amount, outstanding))
      usage[EXPIRES_AT] = usage[USED] == 0 and now or min(usage[EXPIRES_AT], refillTime(usage, limit, 0))
    end,
  }
end
`;
