// The steps are for a bucket at a steady rate. The rest is for one whose rate has changed since its last
// charge, by an override or a new plan. Its `inUse` leaves those rates in `limit.changing`, for the functions
// that follow. A list of rates is flat: a count, its end, the next count, and so on. The last has no end.
import { MAX_WAIT } from '../../../limits/exact-math.js';
import { functionsOf, type Steps } from './steps.js';

/** An expression: when at most `target` tokens are missing, if `count` come back in each window. */
const refillTime = (count: string, target: string) => /* lua */ `
    usage[SINCE] + (${count} == 0 and ${MAX_WAIT} or min(${MAX_WAIT},
      limit.stepped and ceil((usage[USED] - ${target}) / ${count}) * limit.window
      or divide(usage[USED] - ${target} - 1, limit.window, limit.window - usage[POSITION] + ${count} - 1, ${count})))`;

/** Statements that move `usage` on to a later time. */
const refill = (count: string, to: string) => /* lua */ `
    local elapsed, tokens = max(0, ${to} - usage[SINCE]), 0
    if limit.stepped then
      tokens, elapsed = floor(elapsed / limit.window) * ${count}, elapsed - elapsed % limit.window
    else
      tokens, usage[POSITION] = divide(elapsed, ${count}, usage[POSITION], limit.window)
    end
    usage[USED], usage[SINCE] = max(0, usage[USED] - tokens), usage[SINCE] + elapsed`;

export const bucketSteps: Steps = {
  inUse: /* lua */ `
    local elapsed = max(0, now - usage[SINCE])
    result = max(0, usage[USED] - (limit.stepped and floor(elapsed / limit.window) * limit.count
      or divide(elapsed, limit.count, usage[POSITION], limit.window)))`,
  timeUntil: `result = min(usage[EXPIRES_AT], ${refillTime('limit.count', 'target')}) - now`,
  charge: /* lua */ `
    if used == 0 then usage[SINCE], usage[POSITION], usage[OPENED_AT] = time, 0, time
    else ${refill('limit.count', 'now')} end
    usage[USED] = used + amount
    usage[EXPIRES_AT] = ${refillTime('limit.count', '0')}`,
  needsGeneral: `usage[EXPIRES_AT] > now and usage[EXPIRES_AT] ~= ${refillTime('limit.count', '0')}`,
};

export const tokenBucket = /* lua */ `
function makers.tokenBucket()${functionsOf(bucketSteps)}
  local function refillTime(usage, limit, count, target) return ${refillTime('count', 'target')} end
  local function refillAt(usage, limit, count, to) ${refill('count', 'to')} end

  local function refill(usage, limit)
    local rates = limit.changing
    for at = 1, #rates, 2 do refillAt(usage, limit, rates[at], min(rates[at + 1] or now, now)) end
  end

  local function timeAt(usage, limit, target)
    local level, rates = { unpack(usage) }, limit.changing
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
    local rates = overridden(limit, usage[SINCE])
    if rates or refillTime(usage, limit, limit.count, 0) == usage[EXPIRES_AT] then return rates end
    local ms, window = max(1, usage[EXPIRES_AT] - usage[SINCE]), limit.window
    local steps = ceil(ms / window)
    local former = limit.stepped and max(1, steps > 1 and ceil(usage[USED] / (steps - 1)) - 1 or usage[USED])
      or divide(usage[USED] - 1, window, window - usage[POSITION] + ms - 1, ms)
    return { former, now, limit.count }
  end

  local function expiryOf(usage, limit)
    local rates = overridden(limit, usage[SINCE])
    limit.changing = rates
    if not rates then return refillTime(usage, limit, limit.count, 0) end
    return max(refillTime(usage, limit, rates[#rates], 0), timeAt(usage, limit, 0))
  end

  local function chargeAt(usage, limit, used, amount, time)
    if used > 0 and limit.changing then refill(usage, limit) end
    charge(usage, limit, used, amount, time)
    usage[EXPIRES_AT] = expiryOf(usage, limit)
    return usage[EXPIRES_AT]
  end

  return {
    fields = 5,
    refills = true,
    inUse = function(usage, limit)
      limit.changing = changingRates(usage, limit)
      if not limit.changing then return inUse(usage, limit) end
      local level = { unpack(usage) }
      refill(level, limit)
      return level[USED]
    end,
    timeUntil = function(usage, limit, target)
      if not limit.changing then return timeUntil(usage, limit, target) end
      return min(usage[EXPIRES_AT], timeAt(usage, limit, target)) - now
    end,
    charge = chargeAt,
    chargeLate = function(usage, limit, used, amount, expiresAt)
      if used > 0 or limit.count == 0 then return chargeAt(usage, limit, used, amount, now) end
      local refillMs = refillTime({ 0, amount, 0, 0 }, limit, limit.count, 0)
      return chargeAt(usage, limit, used, amount, max(0, min(now, expiresAt - refillMs)))
    end,
    refund = function(usage, limit, amount, expiresAt, chargedAt)
      if chargedAt < usage[OPENED_AT] then return end
      if limit.changing then refill(usage, limit)
      elseif limit.count > 0 and not overridden(limit, chargedAt) then
        local leftMs = max(0, expiresAt - now)
        amount = min(amount, limit.stepped and ceil(leftMs / limit.window) * limit.count
          or divide(leftMs, limit.count, limit.window - 1, limit.window))
      end
      usage[USED] = max(0, usage[USED] - amount)
      usage[EXPIRES_AT] = usage[USED] == 0 and now or min(usage[EXPIRES_AT], expiryOf(usage, limit))
    end,
  }
end
`;
