import { functionsOf, type Steps } from './steps.js';

export const fixedSteps: Steps = {
  inUse: 'result = usage[USED]',
  timeUntil: 'result = usage[EXPIRES_AT] - now',
  charge: /* lua */ `
    if usage[EXPIRES_AT] <= now then
      usage[EXPIRES_AT] = limit.calendar and endOfPeriod(limit) or now + limit.window
    end
    usage[USED] = used + amount`,
  // Only the general code can work out when a calendar period ends.
  needsGeneral: 'limit.calendar and usage[EXPIRES_AT] <= now',
};

export const fixedWindow = /* lua */ `
function makers.fixedWindow()
  local DAY = 86400000

  -- Days from 1970 to the start of a month, itself counted from January 1970.
  local function monthStart(month)
    -- In a year that starts in March, the leap day comes last.
    local year, fromMarch = 1969 + floor((month + 10) / 12), (month + 10) % 12
    local leapDays = floor(year / 4) - floor(year / 100) + floor(year / 400)
    return year * 365 + leapDays + floor((153 * fromMarch + 2) / 5) - 719468
  end

  -- The process works out the bounds of a calendar with an anchor or a zone, around its own time.
  local function nextBoundary(limit, time)
    local bounds, origin = limit.bounds, limit.window % (7 * DAY) == 0 and 4 * DAY or 0
    if bounds then
      if time >= bounds[1] and time < bounds[3] then return time < bounds[2] and bounds[2] or bounds[3] end
      origin = time < bounds[1] and bounds[1] or bounds[3]
    elseif limit.months > 0 then
      local month = floor(time / DAY / 30.436875) + 1
      while monthStart(month) * DAY > time do month = month - 1 end
      return monthStart((floor(month / limit.months) + 1) * limit.months) * DAY
    end
    return origin + (floor((time - origin) / limit.window) + 1) * limit.window
  end

  local function endOfPeriod(limit)
    local ends = nextBoundary(limit, now)
    return limit.lastEnd and ends - limit.lastEnd < limit.shortestPeriod and nextBoundary(limit, ends) or ends
  end
${functionsOf(fixedSteps)}

  return {
    fields = 2, inUse = inUse, timeUntil = timeUntil, charge = charge,
    chargeLate = function(usage, limit, used, amount, expiresAt)
      -- Near a boundary, the process's clock was off. Far from any, the calendar has changed since.
      local skew = min(limit.window / 2, 300000)
      local meant = limit.calendar and nextBoundary(limit, expiresAt - skew)
      if meant and meant <= expiresAt + skew then
        if meant <= now then amount = 0 end
        expiresAt = endOfPeriod(limit)
      end
      if usage[EXPIRES_AT] <= now then usage[EXPIRES_AT] = expiresAt end
      usage[USED] = used + amount
      return usage[EXPIRES_AT]
    end,
    refund = function(usage, limit, amount, expiresAt)
      if usage[EXPIRES_AT] == expiresAt then usage[USED] = max(0, usage[USED] - amount) end
    end,
  }
end
`;
