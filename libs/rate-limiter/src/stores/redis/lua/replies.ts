/** How long Redis keeps a batch's reply, for a process that has not received it. */
export const REPLY_TTL_MS = 60_000;

/** What a script answers in place of a reply, if its batch has not run and never will. */
export const NOT_RUN = 0;

export const SERIAL_DIGITS = 12;

/** Where a reply's first numbers lie, counted from 0. The answers follow them. */
export const HEADER = { count: 0, time: 1, stamp: 2, foundReplyKey: 3, size: 4 };

/**
 * Makes a batch run once, however often it is sent. The last key is the batch's reply key, which
 * holds the serial number and the reply of the latest batch that used it. A batch with no input
 * asks whether it has run. If not, its serial number is stored, so that it can't run later either.
 */
export const findReply = /* lua */ `
local stored = call('MGET', unpack(KEYS))
local replyKey, serial, kept = KEYS[#KEYS], ARGV[2], stored[#KEYS]
if kept then
  local last = kept:sub(1, ${SERIAL_DIGITS})
  if last == serial and #kept > ${SERIAL_DIGITS} then return kept:sub(${SERIAL_DIGITS + 1}) end
  if last >= serial then return ${NOT_RUN} end
end
if ARGV[1] == '' then
  call('SET', replyKey, serial, 'PX', '${REPLY_TTL_MS}')
  return ${NOT_RUN}
end
`;

/**
 * Ends a script. The reply is one string with two parts. The first is its numbers as doubles, which Redis and Node both
 * handle faster than a list. The second is each key's record, and the last numbers are their sizes. Only
 * the first part is kept for a batch that is sent again.
 *
 * The reply key is written before the records, as a full Redis refuses only a script's first write.
 */
export const saveAndReply = /* lua */ `
local keyCount = #KEYS - 1
for index = 1, keyCount do
  local record = stored[index] or ''
  stored[index], reply[length + index] = record, #record
end
length = length + keyCount
reply[1] = length
local packed = ''
for from = 1, length, 4000 do
  local to = min(length, from + 3999)
  packed = packed .. struct.pack('<' .. string.rep('d', to - from + 1), unpack(reply, from, to))
end
call('SET', replyKey, serial .. packed, 'PX', '${REPLY_TTL_MS}')
local write = redis.call
for index, expiresAt in next, expiries do
  if expiresAt == SAME_EXPIRY then write('SET', KEYS[index], stored[index], 'KEEPTTL')
  elseif expiresAt <= now then call('DEL', KEYS[index])
  else write('SET', KEYS[index], stored[index], 'PX', string.format('%d', expiresAt - now + slack)) end
end
stored[0] = packed
return table.concat(stored, '', 0, keyCount)
`;
