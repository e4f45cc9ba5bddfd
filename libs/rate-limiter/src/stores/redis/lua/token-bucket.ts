export const tokenBucket = /* lua */ `
function makers.tokenBucket()
  local function refillTime(usage, limit, target)
    local tokens, count, window = usage[USED] - target, limit.count, limit.window
    local time = limit.stepped and ceil(tokens / count) * window
      or divide(tokens - 1, window, window - usage[POSITION] + count - 1, count)
    return usage[SINCE] + min(time, MAX_WAIT)
  end

  local function charge(usage, limit, inUse, amount, time)
    local elapsed = max(0, now - usage[SINCE])
    if inUse == 0 then
      usage[SINCE], usage[POSITION], usage[OPENED_AT] = time, 0, time
    elseif limit.stepped then
      usage[SINCE] = usage[SINCE] + elapsed - elapsed % limit.window
    else
      local _, progress = divide(elapsed, limit.count, usage[POSITION], limit.window)
      usage[SINCE], usage[POSITION] = usage[SINCE] + elapsed, progress
    end
    usage[USED] = inUse + amount
    usage[EXPIRES_AT] = refillTime(usage, limit, 0)
    return usage[EXPIRES_AT]
  end

  return {
    fields = 5,
    refills = true,
    inUse = function(usage, limit)
      local elapsed = max(0, now - usage[SINCE])
      local refilled = limit.stepped and floor(elapsed / limit.window) * limit.count
        or divide(elapsed, limit.count, usage[POSITION], limit.window)
      return max(0, usage[USED] - refilled)
    end,
    timeUntil = function(usage, limit, target)
      return min(usage[EXPIRES_AT], refillTime(usage, limit, target)) - now
    end,
    charge = function(usage, limit, inUse, amount) return charge(usage, limit, inUse, amount, now) end,
    chargeLate = function(usage, limit, inUse, amount, lapsesAt)
      local refillMs = limit.stepped and ceil(amount / limit.count) * limit.window
        or divide(amount, limit.window, limit.count - 1, limit.count)
      return charge(usage, limit, inUse, amount, inUse > 0 and now or max(0, min(now, lapsesAt - refillMs)))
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
