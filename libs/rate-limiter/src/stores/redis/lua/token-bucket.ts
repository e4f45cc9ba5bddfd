/**
 * `inUse` leaves the changing rates of the usage that it has read in `limit.changing`, for the functions
 * that follow it. A list of rates is flat: a count, its end, the next count, and so on. The last has no end.
 */
export const tokenBucket = /* lua */ `
function makers.tokenBucket()
  local function refillTime(level, limit, count, target)
    if count == 0 then return level[SINCE] + MAX_WAIT end
    local tokens, window = level[USED] - target, limit.window
    local time = limit.stepped and ceil(tokens / count) * window
      or divide(tokens - 1, window, window - level[POSITION] + count - 1, count)
    return level[SINCE] + min(time, MAX_WAIT)
  end

  local function refillAt(level, limit, count, to)
    local elapsed, tokens = max(0, to - level[SINCE]), 0
    if limit.stepped then
      tokens, elapsed = floor(elapsed / limit.window) * count, elapsed - elapsed % limit.window
    else
      tokens, level[POSITION] = divide(elapsed, count, level[POSITION], limit.window)
    end
    level[USED], level[SINCE] = max(0, level[USED] - tokens), level[SINCE] + elapsed
  end

  local function refill(level, limit, rates)
    if not rates then return refillAt(level, limit, limit.count, now) end
    for at = 1, #rates, 2 do refillAt(level, limit, rates[at], min(rates[at + 1] or now, now)) end
  end

  local function timeAt(from, limit, rates, target)
    if not rates then return refillTime(from, limit, limit.count, target) end
    local level = { unpack(from) }
    for at = 1, #rates, 2 do
      local time, ends = refillTime(level, limit, rates[at], target), rates[at + 1]
      if not ends or time <= ends then return time end
      refillAt(level, limit, rates[at], ends)
    end
  end

  local function overridden(limit, since)
    return limit.rates and limit.rates[#limit.rates - 1] >= since and limit.rates
  end

  local function changingRates(usage, limit)
    local rates = limit.rates and overridden(limit, usage[SINCE])
    if rates or refillTime(usage, limit, limit.count, 0) == usage[EXPIRES_AT] then return rates end
    local ms, window = max(1, usage[EXPIRES_AT] - usage[SINCE]), limit.window
    local steps = ceil(ms / window)
    local former = limit.stepped and max(1, steps > 1 and ceil(usage[USED] / (steps - 1)) - 1 or usage[USED])
      or divide(usage[USED] - 1, window, window - usage[POSITION] + ms - 1, ms)
    return { former, now, limit.count }
  end

  local function expiryOf(usage, limit)
    local rates = limit.rates and overridden(limit, usage[SINCE])
    limit.changing = rates
    if not rates then return refillTime(usage, limit, limit.count, 0) end
    return max(refillTime(usage, limit, rates[#rates], 0), timeAt(usage, limit, rates, 0))
  end

  local function charge(usage, limit, inUse, amount, time)
    if inUse == 0 then usage[SINCE], usage[POSITION], usage[OPENED_AT] = time, 0, time
    else refill(usage, limit, limit.changing) end
    usage[USED] = inUse + amount
    usage[EXPIRES_AT] = expiryOf(usage, limit)
    return usage[EXPIRES_AT]
  end

  return {
    fields = 5,
    refills = true,
    inUse = function(usage, limit)
      limit.changing = changingRates(usage, limit)
      if limit.changing then
        local level = { unpack(usage) }
        refill(level, limit, limit.changing)
        return level[USED]
      end
      local elapsed = max(0, now - usage[SINCE])
      local refilled = limit.stepped and floor(elapsed / limit.window) * limit.count
        or divide(elapsed, limit.count, usage[POSITION], limit.window)
      return max(0, usage[USED] - refilled)
    end,
    timeUntil = function(usage, limit, target)
      return min(usage[EXPIRES_AT], timeAt(usage, limit, limit.changing, target)) - now
    end,
    charge = function(usage, limit, inUse, amount) return charge(usage, limit, inUse, amount, now) end,
    chargeLate = function(usage, limit, inUse, amount, lapsesAt)
      if inUse > 0 or limit.count == 0 then return charge(usage, limit, inUse, amount, now) end
      local refillMs = refillTime({ 0, amount, 0, 0 }, limit, limit.count, 0)
      return charge(usage, limit, inUse, amount, max(0, min(now, lapsesAt - refillMs)))
    end,
    refund = function(usage, limit, amount, lapsesAt, chargedAt)
      if chargedAt < usage[OPENED_AT] then return end
      if limit.changing then refill(usage, limit, limit.changing)
      elseif limit.count > 0 and not overridden(limit, chargedAt) then
        local leftMs = max(0, lapsesAt - now)
        amount = min(amount, limit.stepped and ceil(leftMs / limit.window) * limit.count
          or divide(leftMs, limit.count, limit.window - 1, limit.window))
      end
      usage[USED] = max(0, usage[USED] - amount)
      usage[EXPIRES_AT] = usage[USED] == 0 and now or min(usage[EXPIRES_AT], expiryOf(usage, limit))
    end,
  }
end
`;
