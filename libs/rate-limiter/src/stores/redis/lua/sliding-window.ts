import { functionsOf, type Steps } from './steps.js';

/** Where an entry has the count of its newest segment. The older segments follow. */
const NEWEST = 5;

// Lua expressions. A segment's age is 0 for the newest.
const segmentAt = (time: string) =>
  `floor((${time} - usage[SINCE]) * limit.segments / limit.window)`;
const segmentsPassed = `max(0, ${segmentAt('now')} - usage[POSITION])`;
const returnTime = (age: string) =>
  `usage[SINCE] + ceil((usage[POSITION] - ${age}) * limit.window / limit.segments) + limit.window`;

export const slidingSteps: Steps = {
  inUse: /* lua */ `
    result = usage[USED]
    for age = max(0, limit.segments - ${segmentsPassed}), limit.segments - 1 do
      result = result - usage[${NEWEST} + age]
    end`,
  timeUntil: /* lua */ `
    local age, staying = 0, usage[${NEWEST}]
    while staying <= target and age < limit.segments - 1 do
      age = age + 1
      staying = staying + usage[${NEWEST} + age]
    end
    result = ${returnTime('age')} - now`,
  charge: /* lua */ `
    local passed = used == 0 and limit.segments or ${segmentsPassed}
    if passed > 0 then
      for age = limit.segments - 1, 0, -1 do
        usage[${NEWEST} + age] = age < passed and 0 or usage[${NEWEST} + age - passed]
      end
      if used == 0 then usage[SINCE] = time end
      usage[POSITION] = used == 0 and 0 or usage[POSITION] + passed
      usage[EXPIRES_AT] = ${returnTime('0')}
    end
    usage[${NEWEST}], usage[USED] = usage[${NEWEST}] + amount, used + amount`,
  needsGeneral: 'false',
};

export const slidingWindow = /* lua */ `
function makers.slidingWindow()${functionsOf(slidingSteps)}
  return {
    fields = 4, inUse = inUse, timeUntil = timeUntil, charge = charge,
    chargeLate = function(usage, limit, used, amount, expiresAt)
      local chargedAt = min(now, expiresAt - limit.window)
      if used == 0 then return charge(usage, limit, 0, amount, chargedAt) end
      charge(usage, limit, used, 0)
      local segment = ${segmentAt('chargedAt + limit.window / limit.segments / 2')}
      local age = max(0, min(usage[POSITION] - segment, limit.segments - 1))
      usage[${NEWEST} + age], usage[USED] = usage[${NEWEST} + age] + amount, usage[USED] + amount
      return ${returnTime('age')}
    end,
    refund = function(usage, limit, amount, expiresAt)
      local age = usage[POSITION] - ${segmentAt('expiresAt - limit.window')}
      if age < 0 or age >= limit.segments or ${returnTime('age')} ~= expiresAt then return end
      local refunded = min(amount, usage[${NEWEST} + age])
      usage[${NEWEST} + age], usage[USED] = usage[${NEWEST} + age] - refunded, usage[USED] - refunded
    end,
  }
end
`;
