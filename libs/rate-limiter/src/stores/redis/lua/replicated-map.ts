import { call } from './call.js';

// A replicated map is four keys, which docs/contributors/redis-format.md describes: a head and three sorted sets. Each change
// gets the next serial number, which is its score in `entries`, so a process reads only what lies above the serial
// that it last saw. `serials` finds an id's entry, and `ends` finds what has expired. A deleted or expired
// entry stays for a while as a tombstone. Both scripts get the four keys, and a test's time or '' as ARGV[1].

/** The most entries that one write sweeps out, of each sort. That is twice as many as a write can add. */
const SWEPT = 200;
/** A write that is older than this was held up on its way, and others may have been made meanwhile. */
const FRESH_MICROS = 1_000_000;

const opening = /* lua */ `${call}
local head, entries, serials, ends = KEYS[1], KEYS[2], KEYS[3], KEYS[4]
local time = call('TIME')
local micros = ARGV[1] ~= '' and ARGV[1] * 1000 or time[1] * 1000000 + time[2]
local now = math.floor(micros / 1000)
local function text(number) return string.format('%.0f', number) end
`;

/** Gives the time, the head, and a page of the entries after a serial, each followed by its own. */
export const READ_MAP = /* lua */ `${opening}
local page = call('ZRANGEBYSCORE', entries, '(' .. ARGV[2], '+inf', 'WITHSCORES', 'LIMIT', 0, ARGV[3])
return { text(now), call('MGET', head)[1] or '', page }
`;

/** Makes some writes. Gives the time, the head, and for each the entry that its id then has, or '' if refused. */
export const WRITE_MAP = /* lua */ `${opening}
local max, dropsOldest, writes = tonumber(ARGV[2]), ARGV[3] == 'true', cjson.decode(ARGV[4])
local epoch, serial = string.match(call('MGET', head)[1] or '', '^(%d+):(%d+)$')
-- If one of the sets was evicted, the map starts again under a new epoch, which every process follows.
local size, longest = call('ZCARD', entries), math.max(call('PTTL', head), 1000)
local isNewMap = not epoch or size == 0 or size ~= call('ZCARD', serials) or size ~= call('ZCARD', ends)
if isNewMap then epoch, serial = text(time[1] * 1000000 + time[2]), 0 end
serial = tonumber(serial)
-- First, as a full server refuses a script only at its first write.
call('SET', head, epoch .. ':' .. text(serial), 'PX', text(longest))
if isNewMap then call('DEL', entries, serials, ends) end

local function find(id)
  local at = call('ZSCORE', serials, id)
  local entry = at and call('ZRANGEBYSCORE', entries, at, at)[1]
  local madeAt, keptUntil = string.match(entry or '', '^%[(%d+),%d+,(%d+),')
  return tonumber(madeAt or 0), tonumber(keptUntil or 0), entry
end

local function remove(id)
  local at = call('ZSCORE', serials, id)
  if at then call('ZREMRANGEBYSCORE', entries, at, at) end
  call('ZREM', serials, id)
  call('ZREM', ends, id)
end

local function put(id, madeAt, endsAt, keptUntil, value)
  local entry = string.format('[%.0f,%.0f,%.0f,', madeAt, endsAt, keptUntil)
    .. cjson.encode(id) .. (value and ',' .. value or '') .. ']'
  remove(id)
  serial = serial + 1
  call('ZADD', entries, text(serial), entry)
  call('ZADD', serials, text(serial), id)
  call('ZADD', ends, text(value and endsAt or -serial), id)
  longest = math.max(longest, keptUntil - now)
  return entry
end

for _, id in ipairs(call('ZRANGEBYSCORE', ends, 0, text(now), 'LIMIT', 0, ${SWEPT})) do
  local madeAt, keptUntil = find(id)
  if keptUntil > now then put(id, madeAt, 0, keptUntil) else remove(id) end
end

local results = {}
for n, write in ipairs(writes) do
  local id, madeAt = write.id, write.madeAt
  local oldMadeAt, oldKeptUntil, old = find(id)
  -- No two processes know Redis's time to the microsecond.
  if write.isAwaited and micros - madeAt < ${FRESH_MICROS} then madeAt = math.max(madeAt, oldMadeAt + 1) end
  local needsRoom = write.isAwaited and write.value and not dropsOldest
    and (tonumber(call('ZSCORE', ends, id)) or 0) <= now
  if madeAt <= oldMadeAt then
    results[n] = old
  elseif needsRoom and call('ZCOUNT', ends, text(now + 1), '+inf') >= max then
    results[n] = ''
  else
    results[n] = put(id, madeAt, write.endsAt, math.max(oldKeptUntil, write.keptUntil), write.value)
  end
end

local tombstones = call('ZCOUNT', ends, '-inf', '(0')
for rank = tombstones - 1, math.max(0, tombstones - ${SWEPT}), -1 do
  local oldest = call('ZRANGE', ends, rank, rank)[1]
  if rank < max and select(2, find(oldest)) > now then break end
  remove(oldest)
end
local surplus = dropsOldest and math.min(call('ZCOUNT', ends, 0, '+inf') - max, ${SWEPT}) or 0
if surplus > 0 then
  for _, id in ipairs(call('ZRANGEBYSCORE', ends, 0, '+inf', 'LIMIT', 0, surplus)) do remove(id) end
end

call('SET', head, epoch .. ':' .. text(serial), 'PX', text(longest))
for at = 2, 4 do call('PEXPIRE', KEYS[at], text(longest)) end
return { text(now), epoch .. ':' .. text(serial), results }
`;
