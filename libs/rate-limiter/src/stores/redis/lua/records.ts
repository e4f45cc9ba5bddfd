/** Raises an error on anything but a sound record. Drops what has expired. */
export const soundRecord = /* lua */ `
local function decode(value)
  local record, latest = cmsgpack.unpack(value), 0
  for id, usage in next, record do
    if type(id) ~= 'string' then error() end
    for at = 1, #usage do
      local field = usage[at]
      if not (field >= 0 and field <= 2^53 and field % 1 == 0) then error() end
    end
    local expiresAt = usage[EXPIRES_AT]
    if expiresAt <= now then record[id] = nil elseif expiresAt > latest then latest = expiresAt end
  end
  return record, latest
end
`;

/**
 * A record is all that one policy knows of one key: a MessagePack map from a limit's id to its
 * usage. Records are read together before the first operation and written after the last.
 */
export const records = /* lua */ `
local records, storedExpiry, changed = {}, {}, {}

local function load(index)
  local isSound, record, latest
  if stored[index] then isSound, record, latest = pcall(decode, stored[index]) end
  if not isSound then record, latest, stored[index] = {}, 0, false end
  records[index], storedExpiry[index] = record, latest
  return record
end

-- Puts the records that have changed back into "stored", from where the end of the script writes them.
local function packRecords()
  for index in next, changed do
    local record, latest = records[index], 0
    for _, usage in next, record do
      if usage[EXPIRES_AT] > latest then latest = usage[EXPIRES_AT] end
    end
    if record.reset then record.reset[EXPIRES_AT] = latest end
    stored[index] = latest > now and cmsgpack.pack(record)
    expiries[index] = latest > now and latest == storedExpiry[index] and (expiries[index] or SAME_EXPIRY) or latest
  end
end
`;
