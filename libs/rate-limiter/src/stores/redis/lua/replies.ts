// How every batch script begins and ends, and the layout of what it sends back.
//
// A script gets the batch's records and ledgers as KEYS, and last the batch's reply key. ARGV has the
// batch's serial number, a test's time or '', and then what `command.ts` writes. The reply is one
// binary string, which Redis and Node both handle faster than a list:
//
//   HEADER | for each answer: ANSWER, and a READING for each limit | for each key: its record, and that record's size
//
// The reply key gets the serial number, and all of the reply but the records. A batch that arrives a second time finds its own
// serial number there, and gets the kept reply without running again.
import { call } from './call.js';

/** How long Redis keeps a batch's reply, for a process that has not received it. */
export const REPLY_TTL_MS = 60_000;

export const SERIAL_DIGITS = 12;

/** What an answer says of its claim. The last three are refusals. */
export const STATUS = { charged: 0, fits: 1, refused: 2, startedBlock: 3, tooManyShapes: 4 };

/** Some one-byte fields and then some doubles: Lua that packs them, and where Node finds each. */
function layoutOf<Name extends string>(bytes: Name[], doubles: Name[]) {
  const names = [...bytes, ...doubles];
  const offsetOf = (at: number) => at + 7 * Math.max(0, at - bytes.length);
  return {
    at: Object.fromEntries(names.map((name, at) => [name, offsetOf(at)])) as Record<Name, number>,
    size: offsetOf(names.length),
    format: 'B'.repeat(bytes.length) + 'd'.repeat(doubles.length),
    /** Lists Lua expressions in the order of the fields. A field that is left out is 0. */
    list: (values: Partial<Record<Name, string>>) => names.map((name) => values[name] ?? 0).join(),
  };
}

/** `time` is in milliseconds, and may be a test's. `stamp` is Redis's own time in microseconds. */
export const HEADER = layoutOf(['hasRecords', 'foundReplyKey'], ['time', 'stamp']);
/** `grants` is how many repeats of the claim were charged. */
export const ANSWER = layoutOf(
  ['status', 'grants', 'isPaused'],
  ['blockedMs', 'ahead', 'delayMs', 'resetId'],
);
export const READING = layoutOf(['isPending'], ['used', 'resetMs', 'waitMs', 'expiresAt']);
/** One for each limit follows the answer to `alert`. */
export const ALERT = layoutOf([], ['mark', 'finalUse']);

/** A Lua statement that adds one such structure to the reply. */
export function append<Name extends string>(
  layout: ReturnType<typeof layoutOf<Name>>,
  values: Partial<Record<Name, string>>,
): string {
  return `length = length + 1 reply[length] = struct.pack('<${layout.format}', ${layout.list(values)})`;
}

/**
 * Reads every key, and returns early if the batch has run. The number 0 in place of a reply means that
 * the batch has not run and never will. A call with only a serial number just asks which is the case,
 * and stores that number, so that a copy of the batch which is still on its way can't run afterwards.
 */
export const opening = /* lua */ `${call}
local stored = call('MGET', unpack(KEYS))
local keyCount = #KEYS - 1
local replyKey, serial, kept = KEYS[keyCount + 1], ARGV[1], stored[keyCount + 1]
if kept then
  local last = kept:sub(1, ${SERIAL_DIGITS})
  -- A kept reply has no records, so its first byte, hasRecords, is cleared.
  if last == serial and #kept > ${SERIAL_DIGITS} then return '\\0' .. kept:sub(${SERIAL_DIGITS + 2}) end
  if last >= serial then return 0 end
end
if #ARGV == 1 then
  call('SET', replyKey, serial, 'PX', '${REPLY_TTL_MS}')
  return 0
end

local EXPIRES_AT, USED, SINCE, POSITION, OPENED_AT = 1, 2, 3, 4, 5
local floor, ceil, min, max = math.floor, math.ceil, math.min, math.max
local time = call('TIME')
local stamp = time[1] * 1000000 + time[2]
local now, slack = (stamp - stamp % 1000) / 1000, 0
-- A test's clock stands still while Redis's runs on, so a test's keys get an hour more to live.
if ARGV[2] ~= '' then now, slack = ARGV[2] + 0, 3600000 end
`;

/**
 * `expiries` has the new expiry of each record that has changed in `stored`. Both tables start with
 * room for a lone call, as growing a Lua table costs more than the call's arithmetic.
 */
export const startReply = /* lua */ `
local reply, length, expiries, SAME_EXPIRY = { serial, '', '', '', '', '' }, 1, { nil, nil }, -1
${append(HEADER, { hasRecords: '1', foundReplyKey: 'kept and 1 or 0', time: 'now', stamp: 'stamp' })}
`;

/** The reply key is written before the records, as a full Redis refuses only a script's first write. */
export const saveAndReply = /* lua */ `
call('SET', replyKey, table.concat(reply, '', 1, length), 'PX', '${REPLY_TTL_MS}')
for index = 1, keyCount do
  local record, expiresAt = stored[index] or '', expiries[index]
  if not expiresAt then -- unchanged
  elseif expiresAt == SAME_EXPIRY then redis.call('SET', KEYS[index], record, 'KEEPTTL')
  elseif expiresAt <= now then call('DEL', KEYS[index])
  else redis.call('SET', KEYS[index], record, 'PX', string.format('%d', expiresAt - now + slack)) end
  reply[length + index] = struct.pack('<c0I4', record, #record)
end
return table.concat(reply, '', 2, length + keyCount)
`;
