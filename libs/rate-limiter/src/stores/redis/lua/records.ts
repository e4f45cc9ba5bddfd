// A record is all that one policy knows of one key: a MessagePack map from a name to a list of whole
// numbers, the first of which is the entry's expiry. docs/contributors/redis-format.md lists the entries. A script
// reads all its records with one MGET into `stored`, and writes the changed ones after its last operation.

/** Declares `decode`, which drops expired entries and raises an error on anything but a sound record. */
export const decode = /* lua */ `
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

/** Code that alters a record sets `changed[record]`, or the change is not saved. */
export const records = /* lua */ `${decode}
local records, storedExpiry, changed = {}, {}, {}

local function load(index)
  local isSound, record, latest
  if stored[index] then isSound, record, latest = pcall(decode, stored[index]) end
  if not isSound then record, latest, stored[index] = {}, 0, false end
  records[index], storedExpiry[index] = record, latest
  return record
end

local function packRecords()
  for index, record in next, records do
    if changed[record] then
      local latest = 0
      for _, usage in next, record do
        if usage[EXPIRES_AT] > latest then latest = usage[EXPIRES_AT] end
      end
      if record.reset then record.reset[EXPIRES_AT] = latest end
      stored[index] = latest > now and cmsgpack.pack(record)
      expiries[index] = latest > now and latest == storedExpiry[index] and SAME_EXPIRY or latest
    end
  end
end
`;
