import { call } from './call.js';

// The keys of both scripts are a board's head, entries, serials and ends. ARGV[1] is the time, or -1.

const opening = /* lua */ `${call}
local head, entries, serials, ends = KEYS[1], KEYS[2], KEYS[3], KEYS[4]
local time = call('TIME')
local micros = tonumber(ARGV[1]) >= 0 and ARGV[1] * 1000 or time[1] * 1000000 + time[2]
local now = math.floor(micros / 1000)
local function text(number) return string.format('%.0f', number) end
`;

/** Gives the time, the head, and a page of the entries after a serial, each followed by its own. */
export const READ_BOARD = /* lua */ `${opening}
local page = call('ZRANGEBYSCORE', entries, '(' .. ARGV[2], '+inf', 'WITHSCORES', 'LIMIT', 0, ARGV[3])
return { text(now), call('MGET', head)[1] or '', page }
`;

/** Makes some writes. Gives the time, and for each the entry that its id then has, or '' if refused. */
export const WRITE_BOARD = /* lua */ `${opening}
local max, dropsOldest, writer, writes = tonumber(ARGV[2]), ARGV[3] == 'true', ARGV[4], cjson.decode(ARGV[5])
local epoch, serial = string.match(call('MGET', head)[1] or '', '^(%d+):(%d+)$')
if not epoch then call('DEL', entries, serials, ends) end
epoch, serial = epoch or text(time[1] * 1000000 + time[2]), tonumber(serial or 0)

local function find(id)
  local at = call('ZSCORE', serials, id)
  local entry = at and call('ZRANGEBYSCORE', entries, at, at)[1]
  local madeAt, keptUntil, by = string.match(entry or '', '^%[(%d+),%d+,(%d+),"([^"]*)"')
  return at, entry, tonumber(madeAt or 0), tonumber(keptUntil or 0), by
end

local function remove(id)
  local at = call('ZSCORE', serials, id)
  if at then call('ZREMRANGEBYSCORE', entries, at, at) end
  call('ZREM', serials, id)
  call('ZREM', ends, id)
end

local function trim(low, high, lowest)
  local over = math.min(call('ZCOUNT', ends, low, high) - max, 200)
  if over <= 0 then return end
  local ids = lowest and call('ZRANGEBYSCORE', ends, low, high, 'LIMIT', 0, over)
    or call('ZRANGE', ends, max, max + over - 1)
  for _, id in ipairs(ids) do remove(id) end
end

-- First, as a full server refuses a script only at its first write.
call('SET', head, epoch .. ':' .. text(serial), 'PX', text(math.max(call('PTTL', head), 1000)))
for _, id in ipairs(call('ZRANGEBYSCORE', ends, text(-now), text(now), 'LIMIT', 0, 200)) do
  local _, _, _, keptUntil = find(id)
  if keptUntil > now then call('ZADD', ends, text(-keptUntil), id) else remove(id) end
end

local results, longest = {}, call('PTTL', head)
for n, write in ipairs(writes) do
  local id, tail, forMs, keptMs, kind = write.id, write.tail, write.forMs, write.keptMs, write.kind
  local at, entry, oldMadeAt, oldKeptUntil, by = find(id)
  local madeAt = tonumber(write.madeAt) or micros - write.ageMs * 1000
  if kind == 'fresh' or (kind == 'late' and by == writer) then madeAt = math.max(madeAt, oldMadeAt + 1) end
  if kind == 'late' then madeAt = math.max(madeAt, write.after + 1) end
  local isNew = forMs > 0 and (tonumber(call('ZSCORE', ends, id)) or 0) <= now
  if madeAt <= oldMadeAt then
    results[n] = entry
  elseif isNew and kind == 'fresh' and not dropsOldest and call('ZCOUNT', ends, text(now + 1), '+inf') >= max then
    results[n] = ''
  else
    local keptUntil = math.max(oldKeptUntil, now + math.max(forMs, keptMs))
    local endsAt = forMs > 0 and now + forMs or 0
    results[n] = '[' .. text(madeAt) .. ',' .. text(endsAt) .. ',' .. text(keptUntil) .. ',"' .. writer .. '",' .. tail
    serial = serial + 1
    if at then call('ZREMRANGEBYSCORE', entries, at, at) end
    call('ZADD', entries, text(serial), results[n])
    call('ZADD', serials, text(serial), id)
    call('ZADD', ends, text(forMs > 0 and endsAt or -keptUntil), id)
    longest = math.max(longest, keptUntil - now)
  end
end

trim('-inf', 0, false)
if dropsOldest then trim(0, '+inf', true) end
call('SET', head, epoch .. ':' .. text(serial), 'PX', text(longest))
for at = 2, 4 do call('PEXPIRE', KEYS[at], text(longest)) end
return { text(now), epoch, results }
`;
