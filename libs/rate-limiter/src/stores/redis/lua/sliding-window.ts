export const slidingWindow = /* lua */ `
function makers.slidingWindow()
  local NEWEST = 5

  local function segmentAt(usage, limit, time)
    return floor((time - usage[SINCE]) * limit.segments / limit.window)
  end

  local function segmentsPassed(usage, limit)
    return max(0, segmentAt(usage, limit, now) - usage[POSITION])
  end

  local function returnTime(usage, limit, age)
    return usage[SINCE] + ceil((usage[POSITION] - age) * limit.window / limit.segments) + limit.window
  end

  local function charge(usage, limit, inUse, amount, time)
    local passed = inUse == 0 and limit.segments or segmentsPassed(usage, limit)
    if passed > 0 then
      for age = limit.segments - 1, 0, -1 do
        usage[NEWEST + age] = age < passed and 0 or usage[NEWEST + age - passed]
      end
      if inUse == 0 then usage[SINCE] = time end
      usage[POSITION] = inUse == 0 and 0 or usage[POSITION] + passed
      usage[EXPIRES_AT] = returnTime(usage, limit, 0)
    end
    usage[NEWEST] = usage[NEWEST] + amount
    usage[USED] = inUse + amount
    return usage[EXPIRES_AT]
  end

  return {
    fields = 4,
    inUse = function(usage, limit)
      local inUse = usage[USED]
      for age = max(0, limit.segments - segmentsPassed(usage, limit)), limit.segments - 1 do
        inUse = inUse - usage[NEWEST + age]
      end
      return inUse
    end,
    timeUntil = function(usage, limit, target)
      local age, staying = 0, usage[NEWEST]
      while staying <= target and age < limit.segments - 1 do
        age = age + 1
        staying = staying + usage[NEWEST + age]
      end
      return returnTime(usage, limit, age) - now
    end,
    charge = function(usage, limit, inUse, amount) return charge(usage, limit, inUse, amount, now) end,
    chargeLate = function(usage, limit, inUse, amount, lapsesAt)
      local chargedAt = min(now, lapsesAt - limit.window)
      if inUse == 0 then return charge(usage, limit, 0, amount, chargedAt) end
      charge(usage, limit, inUse, 0, now)
      local segment = segmentAt(usage, limit, chargedAt + limit.window / limit.segments / 2)
      local age = max(0, min(usage[POSITION] - segment, limit.segments - 1))
      usage[NEWEST + age], usage[USED] = usage[NEWEST + age] + amount, usage[USED] + amount
      return returnTime(usage, limit, age)
    end,
    refund = function(usage, limit, amount, lapsesAt)
      local age = usage[POSITION] - segmentAt(usage, limit, lapsesAt - limit.window)
      if age < 0 or age >= limit.segments or returnTime(usage, limit, age) ~= lapsesAt then return end
      local refunded = min(amount, usage[NEWEST + age])
      usage[NEWEST + age] = usage[NEWEST + age] - refunded
      usage[USED] = usage[USED] - refunded
    end,
  }
end
`;
