import { timedAlgorithmOf } from '../../../limits/algorithms/index.js';
import type { Limit } from '../../../limits/limit.js';
import { ALGORITHMS, anyClaim, opening } from './pieces.js';
import { saveAndReply } from './replies.js';

/**
 * A script for a batch of plain claims, with the loop over their limits written out for each shape.
 * It stores every number of a record in MessagePack's widest form, so that it can read the record
 * again by position. A record that holds anything else goes to the code of the general script.
 *
 * Each claim is four bytes of the third argument: the indexes of its key, its terms and its amounts,
 * and how often it is made. `input` has the list of amounts, and each terms' shape.
 */
export function shapedScript(shapes: readonly (readonly Limit[])[]): string {
  const names = [...new Set(shapes.flat().map(({ algorithm }) => algorithm))];
  const mostLimits = Math.max(...shapes.map(({ length }) => length));
  const branches = (write: (limits: readonly Limit[]) => string) =>
    shapes.map((limits, at) => `if shape == ${at + 1} then${write(limits)}\n  end`).join(' ');
  return /* lua */ `${opening}${names.map((name) => ALGORITHMS[name]).join('')}
${names.map((name) => `local ${name} = makers.${name}()`).join('\n')}
local byte, sub, pack, unpackAt = string.byte, string.sub, struct.pack, struct.unpack
local claims, allAmounts, shapeOf = ARGV[3], input[4], input[5]

-- Reads a record in any other form, if it has only these limits.
local function copy(value, plan)
  local isSound, record = pcall(decode, value)
  if not isSound then return false end
  for _, limit in ipairs(plan) do
    local usage = record[limit.id]
    if usage and #usage ~= #limit.usage then return false end
    for at = 1, #limit.usage do limit.usage[at] = usage and usage[at] or 0 end
    record[limit.id] = nil
  end
  return not next(record)
end

local general, isGeneral
local function makeGeneral()${anyClaim([])}
  return {
    acquire = function(index, which, amounts, repeats)
      acquireAlone(index, termsOf[which], amounts, nil, repeats)
    end,
    pack = packRecords,
  }
end

-- Growing the reply step by step would leave more garbage than all the rest of a batch.
if #claims > 4 then
  reply = { 0, now, stamp, reply[4], byte(string.rep('\\0', #claims / 4 * ${4 + 3 * mostLimits}), 1, -1) }
end

local plans = {}
for which = 1, #allTerms do
  local terms, shape = allTerms[which], shapeOf[which]
  ${branches(planFor)}
end

for at = 1, #claims, 4 do
  local index, which, amountsAt, repeats = byte(claims, at, at + 3)
  local plan, amounts, shape = plans[which], allAmounts[amountsAt], shapeOf[which]
  local value, isPlain = stored[index], not (isGeneral and isGeneral[index])
  ${branches(decisionFor)}
  if not isPlain then
    general, isGeneral = general or makeGeneral(), isGeneral or {}
    isGeneral[index] = true
    general.acquire(index, which, amounts, repeats)
  end
end
if general then general.pack() end
${saveAndReply}`;
}

/** How many numbers a limit's entry in a record has. */
export function fieldsOf(limit: Limit): number {
  return 1 + timedAlgorithmOf(limit).fields + limit.segments;
}

/** A limit as the pieces below name it. `n` counts from 1. */
interface Part {
  readonly n: number;
  readonly algorithm: string;
  readonly count: number;
  /** The fields of its usage, as a list of expressions. */
  readonly fields: string[];
}

/** Gives a function that writes some code for each limit. */
function forEach(limits: readonly Limit[]) {
  const parts = limits.map((limit, at): Part => {
    const count = fieldsOf(limit);
    const fields = Array.from({ length: count }, (_, field) => `usage${at + 1}[${field + 1}]`);
    return { n: at + 1, algorithm: limit.algorithm, count, fields };
  });
  return (write: (part: Part) => string, separator = '') => parts.map(write).join(separator);
}

/** A limit's `head` is the bytes before its numbers: those of the map if it is first, its id, a list. */
function planFor(limits: readonly Limit[]): string {
  const each = forEach(limits);
  const limit = ({ n, count, fields }: Part) => /* lua */ `
    _, id, count, window, capacity, maxCharge, _, segments, months, calendar, stepped = unpack(terms[${5 + n}])
    local limit${n} = {
      id = id, count = count, window = window, capacity = capacity, maxCharge = maxCharge,
      segments = segments, months = months or 0, calendar = calendar, stepped = stepped,
      usage = { ${fields.map(() => 0).join(', ')} }, at = size + 1,
      head = ${n === 1 ? `'\\${0x80 + limits.length}' .. ` : ''}cmsgpack.pack(id) .. '\\${0x90 + count}',
    }
    size = size + #limit${n}.head + ${9 * count}`;
  return /* lua */ `
    local size, _, id, count, window, capacity, maxCharge, segments, months, calendar, stepped = 0${each(limit)}
    plans[which] = { ${each(({ n }) => `limit${n}`, ', ')}, size = size }`;
}

/** What `read` and `finish` in decisions.ts come to for a plain claim. */
function decisionFor(limits: readonly Limit[]): string {
  const each = forEach(limits);
  const latest = `max(${each(({ n }) => `usage${n}[EXPIRES_AT]`, ', ')})`.replace(
    /^max\(([^,]*)\)$/,
    '$1',
  );

  const name = ({ n }: Part) => `
    local limit${n}, amount${n} = plan[${n}], amounts[${n}]
    local usage${n}, head${n} = limit${n}.usage, limit${n}.head`;
  const clear = ({ fields }: Part) => `
      ${fields.join(', ')} = ${fields.map(() => 0).join(', ')}`;
  const hasHead = ({ n }: Part) =>
    `sub(value, limit${n}.at, limit${n}.at + #head${n} - 1) == head${n}`;
  const unpack = ({ n, count, fields }: Part) => `
      ${fields.join(', ')} = unpackAt('>${'xI8'.repeat(count)}', value, limit${n}.at + #head${n})`;
  const read = ({ n, algorithm }: Part) => /* lua */ `
      local used${n}, wait${n} = 0, 0
      if usage${n}[EXPIRES_AT] > now then used${n} = ${algorithm}.inUse(usage${n}, limit${n}) end
      local room = limit${n}.capacity - used${n}
      if amount${n} > room then
        wait${n}, grants = ${algorithm}.timeUntil(usage${n}, limit${n}, limit${n}.capacity - amount${n}), 0
      elseif amount${n} * grants > room then grants = floor(room / amount${n}) end`;
  const hasOldRate = ({ n }: Part) => `used${n} > 0 and limit${n}.changing`;
  const charge = ({ n, algorithm }: Part) => /* lua */ `
        wait${n} = ${algorithm}.charge(usage${n}, limit${n}, used${n}, amount${n} * grants)
        used${n} = used${n} + amount${n} * grants`;
  const answer = ({ n, algorithm }: Part) => /* lua */ `
      local target = (used${n} < limit${n}.capacity and used${n} or limit${n}.capacity) - 1
      reply[length + ${3 * n + 1}] = used${n}
      reply[length + ${3 * n + 2}] = target >= 0 and ${algorithm}.timeUntil(usage${n}, limit${n}, target) or 0
      reply[length + ${3 * n + 3}] = wait${n}`;
  const format = each(({ count }) => `c0${'BI8'.repeat(count)}`);
  const values = each(({ n, fields }) => [`head${n}`, ...fields].join(', 0xcf, '), ', ');

  return /* lua */ `${each(name)}
    if not isPlain then
    elseif not value then${each(clear)}
    elseif #value == plan.size and ${each(hasHead, ' and ')} then${each(unpack)}
    else isPlain = copy(value, plan) end
    -- If only some repeats pass, a second answer is for the rest.
    while isPlain and repeats > 0 do
      local grants, expiredAt = repeats, ${latest}${each(read)}
      -- A bucket with a new plan's rate is changed by a refusal too.
      if grants == 0 and (${each(hasOldRate, ' or ')}) then isPlain = false break end
      if grants > 0 then${each(charge)}
        stored[index] = pack('>${format}', ${values})
        local expiresAt = ${latest}
        if expiresAt ~= expiredAt then expiries[index] = expiresAt
        elseif not expiries[index] then expiries[index] = SAME_EXPIRY end
      end
      reply[length + 1] = grants > 0 and grants or REFUSED
      reply[length + 2] = 0
      reply[length + 3] = 0${each(answer)}
      length = length + ${3 + 3 * limits.length}
      repeats = grants > 0 and grants < repeats and 1 or 0
    end`;
}
