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

  local function nextBoundary(limit)
    if limit.months > 0 then
      local month = floor(now / DAY / 30.436875) + 1
      while monthStart(month) * DAY > now do month = month - 1 end
      return monthStart((floor(month / limit.months) + 1) * limit.months) * DAY
    end
    local origin = limit.window % (7 * DAY) == 0 and 4 * DAY or 0
    return origin + (floor((now - origin) / limit.window) + 1) * limit.window
  end

  return {
    fields = 2,
    isWhole = true,
    inUse = function(usage) return usage[USED] end,
    timeUntil = function(usage) return usage[EXPIRES_AT] - now end,
    charge = function(usage, limit, inUse, amount)
      if usage[EXPIRES_AT] <= now then
        usage[EXPIRES_AT] = limit.calendar and nextBoundary(limit) or now + limit.window
      end
      usage[USED] = inUse + amount
      return usage[EXPIRES_AT]
    end,
    chargeLate = function(usage, limit, inUse, amount, lapsesAt)
      if limit.calendar then
        -- By this clock, its period may be over.
        if nextBoundary(limit) - lapsesAt > limit.window / 2 then amount = 0 end
        lapsesAt = nextBoundary(limit)
      end
      if usage[EXPIRES_AT] <= now then usage[EXPIRES_AT] = lapsesAt end
      usage[USED] = inUse + amount
      return usage[EXPIRES_AT]
    end,
    refund = function(usage, limit, amount, lapsesAt)
      if usage[EXPIRES_AT] == lapsesAt then usage[USED] = max(0, usage[USED] - amount) end
    end,
  }
end
`;
