/** How long a reply is kept, for a process that has not heard it. */
const KEPT_MS = 3_600_000;

/** The last number of a reply is a sum of these. */
export const HAD_LANE = 1;
export const WROTE_LANE = 2;
export const NOT_RUN = 4;

export const SERIAL_DIGITS = 12;

/**
 * Makes a batch run once, however often it is sent. The last key is its lane, which keeps the serial
 * number and reply of the last batch that wrote. A batch with no input asks whether it has run, and
 * if not, sees to it that it never will.
 */
export const findReply = /* lua */ `
local stored = call('MGET', unpack(KEYS))
local lane, serial, kept = KEYS[#KEYS], ARGV[2], stored[#KEYS]
if kept then
  local last = kept:sub(1, ${SERIAL_DIGITS})
  if last == serial then return cmsgpack.unpack(kept:sub(${SERIAL_DIGITS + 1})) end
  if last > serial then return { ${NOT_RUN + HAD_LANE} } end
end

local function keepReply(reply)
  reply[#reply] = reply[#reply] + ${WROTE_LANE}
  call('SET', lane, serial .. cmsgpack.pack(reply), 'PX', '${KEPT_MS}')
  return reply
end
if ARGV[1] == '' then return keepReply({ ${NOT_RUN} + (kept and ${HAD_LANE} or 0) }) end
`;

/** The reply is written first, as only a script's first write is refused by a full Redis. */
export const endWithReply = /* lua */ `
reply[length + 1] = kept and ${HAD_LANE} or 0
if ledger or next(changed) then keepReply(reply) end
saveRecords()
return reply
`;
