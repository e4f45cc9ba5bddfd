/** How long a reply is kept, for a process that has not heard it. */
export const KEPT_MS = 3_600_000;

/** What a script answers in place of a reply: its batch never will run, or has to be sent again. */
export const NOT_RUN = 0;
export const TOO_EARLY = 1;

export const SERIAL_DIGITS = 12;

/**
 * Makes batches run once and in order, however often they are sent. The last key is a batch's lane,
 * which keeps the serial number and reply of its latest batch. If the batch before it was still
 * unanswered, that one's serial number follows its own, and that one's lane goes before its own.
 * A batch with no input asks whether it has run, and if not, sees to it that it never will.
 */
export const findReply = /* lua */ `
local stored = call('MGET', unpack(KEYS))
local lane, serial, kept = KEYS[#KEYS], ARGV[2], stored[#KEYS]
local before = #serial > ${SERIAL_DIGITS} and serial:sub(${SERIAL_DIGITS + 1})
if before then serial = serial:sub(1, ${SERIAL_DIGITS}) end
if kept then
  local last = kept:sub(1, ${SERIAL_DIGITS})
  if last == serial and #kept > ${SERIAL_DIGITS} then return kept:sub(${SERIAL_DIGITS + 1}) end
  if last >= serial then return ${NOT_RUN} end
end
if before and (stored[#KEYS - 1] or ''):sub(1, ${SERIAL_DIGITS}) < before then return ${TOO_EARLY} end
if ARGV[1] == '' then
  call('SET', lane, serial, 'PX', '${KEPT_MS}')
  return ${NOT_RUN}
end
`;

/**
 * Packs the reply as doubles, which Redis and Node both handle faster than a list. Its last number
 * is the time in microseconds, negative if the lane was not there. It is written first, as a full Redis refuses only a first write.
 */
export const keepReply = /* lua */ `
length = length + 1
reply[length] = kept and stamp or -stamp
local packed = ''
for from = 1, length, 4000 do
  local to = min(length, from + 3999)
  packed = packed .. struct.pack('<' .. string.rep('d', to - from + 1), unpack(reply, from, to))
end
call('SET', lane, serial .. packed, 'PX', '${KEPT_MS}')
`;
