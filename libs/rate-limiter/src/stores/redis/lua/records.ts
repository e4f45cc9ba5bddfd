/**
 * A record is all that one policy knows of one key: a MessagePack map from a limit's id to its
 * usage. Records are read together before the first operation and written after the last.
 */
export const records = /* lua */ `
local stored = redis.call('MGET', unpack(KEYS))
local loaded, changed = {}, {}

local function isSound(usage)
  if type(usage) ~= 'table' or not usage[EXPIRES_AT] then return false end
  for at = 1, #usage do
    local field = usage[at]
    if type(field) ~= 'number' or field % 1 ~= 0 or field < 0 or field > 2^53 then return false end
  end
  return true
end

-- The record of a key, less what has expired or is corrupt.
local function recordAt(index)
  local record = loaded[index]
  if record then return record end
  local ok = false
  if stored[index] then ok, record = pcall(cmsgpack.unpack, stored[index]) end
  if not ok or type(record) ~= 'table' then record = {} end
  for id, usage in pairs(record) do
    if not isSound(usage) or usage[EXPIRES_AT] <= now then record[id] = nil end
  end
  loaded[index] = record
  return record
end

local function saveRecords()
  for index in pairs(changed) do
    local record, expiresAt = loaded[index], 0
    for _, usage in pairs(record) do
      if usage[EXPIRES_AT] > expiresAt then expiresAt = usage[EXPIRES_AT] end
    end
    if expiresAt > now then
      redis.call('SET', KEYS[index], cmsgpack.pack(record), 'PX', string.format('%d', expiresAt - now + slack))
    else
      redis.call('DEL', KEYS[index])
    end
  end
end
`;
