// A plain script is the general script with a fast path in front, for batches that only take from
// windows and token buckets. A lone call spends most of its time in Redis on allocations: decoding JSON,
// declaring functions and building tables. The fast path has almost none. It is generated for the shapes in a
// batch, such as "a sliding window of 6 segments, and a token bucket", with the loop over the limits written
// out. Names and sizes come in ARGV, so all plans of one shape share a script.
//
// The fast path stores every number in MessagePack's widest form, and so can read a record again by
// position. It may meet a record that needs more, such as one with a block. It has written nothing to
// Redis by then, and the general code starts the batch again.
//
// ARGV[4] lists the visits to make, which `command.ts` plans. Each is six bytes: see `visit` there.
import { timedAlgorithmOf } from '../../../limits/algorithms/index.js';
import type { AlgorithmName, Limit } from '../../../limits/limit.js';
import { divide } from './arithmetic.js';
import { fixedSteps } from './fixed-window.js';
import { anyBatch } from './general-script.js';
import { decode } from './records.js';
import { ANSWER, opening, READING, saveAndReply, startReply, STATUS } from './replies.js';
import { slidingSteps } from './sliding-window.js';
import type { Steps } from './steps.js';
import { bucketSteps } from './token-bucket.js';

const STEPS: Partial<Record<AlgorithmName, Steps>> = {
  fixedWindow: fixedSteps,
  slidingWindow: slidingSteps,
  tokenBucket: bucketSteps,
};

/** The longest list whose length MessagePack writes in one byte. */
const MAX_FIELDS = 15;

/** Whether a fast path can be written for a limit. */
export function hasFastPath(limit: Limit): boolean {
  const { algorithm, rates, shortestPeriod } = limit;
  return algorithm in STEPS && !rates && !shortestPeriod && fieldsOf(limit) <= MAX_FIELDS;
}

/** What is fixed in a fast path's code. The rest of a limit is in its `argumentsOf`. */
export function constantsOf({ algorithm, segments, stepped, calendar }: Limit) {
  return { algorithm, segments, stepped, calendar };
}

export function argumentsOf(limit: Limit, amount: number): (string | number)[] {
  const { id, capacity, window, count, algorithm } = limit;
  return [id, amount, capacity, window, ...(algorithm === 'tokenBucket' ? [count] : [])];
}

/** Each of the `shapes` is given as some limits that have it. */
export function plainScript(shapes: readonly (readonly Limit[])[]): string {
  const code = shapes.map(codeFor);
  const visits = code.map(({ visit }, shape) => `if shape == ${shape} then${visit}\n`).join('else');
  return /* lua */ `${opening}
do${startReply}${visits.includes('divide(') ? divide : ''}${code.map(({ locals }) => locals).join('')}
  local visits, isPlain, grants = ARGV[4], true, 0
  for at = 1, #visits, 6 do
    local shape, index, fromHigh, fromLow, repeats, isCheck = visits:byte(at, at + 5)
    local from, value = fromHigh * 128 + fromLow, stored[index]
    if repeats > 0 then grants = repeats end
    ${visits} end
  end
  if isPlain then${saveAndReply}end
  stored = call('MGET', unpack(KEYS))
end${anyBatch}`;
}

/** How many numbers a limit's entry in a record has. */
function fieldsOf(limit: Limit): number {
  return 1 + timedAlgorithmOf(limit).fields + limit.segments;
}

/** What `check`, `decide` and `answer` in decisions.ts come to, for a plain claim of one shape. */
function codeFor(limits: readonly Limit[], shape: number) {
  /**
   * Writes some Lua for each limit. `limit.x` there is no field of a table, but is replaced as text: for the
   * second limit of shape 0, `limit.window` becomes the local `window0_1`, and `limit.zeros` becomes `0,0`.
   */
  const each = (write: (steps: Steps, limit: Limit) => string, separator = '') =>
    limits
      .map((limit, n) => {
        const fields = Array.from({ length: fieldsOf(limit) }, (_, at) => `usage[${at + 1}]`);
        const constants: Record<string, string | number | boolean> = {
          ...constantsOf(limit),
          size: fields.length,
          fields: fields.join(),
          zeros: fields.map(() => 0).join(),
          taggedFields: fields.map((field) => `0xcf, ${field}`).join(),
          mapStart: n === 0 ? `'\\${0x80 + limits.length}'` : "''",
        };
        return write(STEPS[limit.algorithm]!, limit)
          .replace(
            /limit\.(\w+)/g,
            (_, name: string) => `${constants[name] ?? `${name}${shape}_${n}`}`,
          )
          .replace(/\busage\b/g, `usage${shape}_${n}`);
      })
      .join(separator);
  const latest = limits.length > 1 ? `max(${each(() => 'usage[1]', ',')})` : each(() => 'usage[1]');

  const locals = /* lua */ `
  local loaded${shape}, size${shape}${each(
    () => `
  local usage, limit.id, limit.amount, limit.capacity, limit.window, limit.count, limit.head, limit.start = { limit.zeros }`,
  )}`;

  // A limit's head is the bytes before its numbers: the map's first byte, its id, and the list's first byte.
  const loadLimit = (_: Steps, limit: Limit) => /* lua */ `
      limit.id, limit.amount, limit.capacity, limit.window = ARGV[from], ARGV[from + 1] + 0, ARGV[from + 2] + 0, ARGV[from + 3] + 0
      ${limit.algorithm === 'tokenBucket' ? 'limit.count, from = ARGV[from + 4] + 0, from + 5' : 'from = from + 4'}
      limit.head = limit.mapStart .. (#limit.id < 32 and string.char(160 + #limit.id) .. limit.id or cmsgpack.pack(limit.id)) .. '\\${0x90 + fieldsOf(limit)}'
      limit.start = size${shape} + #limit.head + 1
      size${shape} = limit.start + 9 * limit.size - 1`;
  const hasHead = () => ' and value:sub(limit.start - #limit.head, limit.start - 1) == limit.head';
  const readByPosition = (_: Steps, limit: Limit) => /* lua */ `
      limit.fields = struct.unpack('>${'xI8'.repeat(fieldsOf(limit))}', value, limit.start)`;
  const readDecoded = () => /* lua */ `
      if #(record[limit.id] or usage) ~= limit.size then isPlain = false break end
      limit.fields = unpack(record[limit.id] or { limit.zeros })
      record[limit.id] = nil`;
  const check = (steps: Steps) => /* lua */ `
      local limit.used, limit.waitMs, limit.expiresAt, limit.resetMs = 0, 0, 0, 0
      if usage[EXPIRES_AT] > now then local result ${steps.inUse} limit.used = result end
      if limit.used + limit.amount > limit.capacity then
        local target, result = limit.capacity - limit.amount, 0 ${steps.timeUntil}
        limit.waitMs, status, grants = result, ${STATUS.refused}, 0
      elseif limit.used + limit.amount * grants > limit.capacity then
        grants = floor((limit.capacity - limit.used) / limit.amount)
      end`;
  const charge = (steps: Steps) => /* lua */ `
        do
          local used, amount, time = limit.used, limit.amount * grants, now ${steps.charge}
          limit.used, limit.expiresAt = used + amount, usage[EXPIRES_AT]
        end`;
  const findReset = (steps: Steps) => /* lua */ `
      if limit.used > 0 then
        local target, result = (limit.used < limit.capacity and limit.used or limit.capacity) - 1, 0 ${steps.timeUntil}
        limit.resetMs = result
      end`;
  const reading = () =>
    READING.list({
      used: 'limit.used',
      resetMs: 'limit.resetMs',
      waitMs: 'limit.waitMs',
      expiresAt: 'limit.expiresAt',
    });

  const visit = /* lua */ `
    if from ~= loaded${shape} then
      loaded${shape}, size${shape} = from, 0${each(loadLimit)}
    end
    if not value then ${each(() => 'limit.fields = limit.zeros ')}
    elseif #value == size${shape}${each(hasHead)} then${each(readByPosition)}
    else${decode}
      local isSound, record = pcall(decode, value)
      if not isSound then isPlain = false break end${each(readDecoded)}
      if next(record) then isPlain = false break end
    end
    if ${each(({ needsGeneral }) => `(${needsGeneral})`, ' or ')} then isPlain = false break end
    -- If only some repeats pass, a second round refuses the rest.
    repeat
      local status, expiredAt = ${STATUS.fits}, ${latest}${each(check)}
      if isCheck == 1 then break end
      if grants > 0 then${each(charge)}
        stored[index] = struct.pack('>${each((_, limit) => `c0${'BI8'.repeat(fieldsOf(limit))}`)}', ${each(() => 'limit.head, limit.taggedFields', ',')})
        local expiresAt = ${latest}
        status, expiries[index] = ${STATUS.charged}, expiresAt ~= expiredAt and expiresAt or expiries[index] or SAME_EXPIRY
      end${each(findReset)}
      length = length + 1
      reply[length] = struct.pack('<${ANSWER.format}${each(() => READING.format)}', ${ANSWER.list({ status: 'status', grants: 'grants' })}, ${each(reading, ',')})
    until grants == 0 or grants >= repeats`;

  return { locals, visit };
}
