// The operations by which processes catch Redis up after an outage. Each process does so at its own
// pace, so what arrives last is not always the newest.

/** How long Redis waits for the other processes, once the first has come back. */
const WAIT_MS = 600_000;

/**
 * A write from an outage comes with its age, and loses to a reset or unblock that was made after it.
 * Otherwise a ban from 12:00, written back at 12:05, would undo an unblock from 12:03. The entry
 * `lifted` has those times. It lasts ten minutes, or as long as the lifted ban would have, so that every
 * process which sees the key has a snapshot to outweigh an older one with the ban.
 */
export const lateWrites = /* lua */ `
  local UNBLOCKED_AT, RESET_AT = 2, 3
  local TAKEN_AT, OPENED = 2, 3

  local function entryOf(record, id, size)
    return record[id] and #record[id] == size and record[id]
  end

  -- A process that only waits for a key has counted nothing there.
  local function isEmpty(record)
    for id in next, record do
      if not id:find('^wait:') then return false end
    end
    return true
  end

  local function noteLifted(record, age, isReset)
    local madeAt = max(0, now - age)
    local lifted = entryOf(record, 'lifted', 3) or { 0, 0, 0 }
    record.lifted = {
      max(lifted[EXPIRES_AT], now + ${WAIT_MS}, record.block and record.block[EXPIRES_AT] or 0),
      max(lifted[UNBLOCKED_AT], madeAt),
      max(lifted[RESET_AT], isReset and madeAt or 0),
    }
    record['restored:lifted'], record['restored:block'], record['restored:pause'] = nil, nil, nil
    changed[record] = true
  end

  local function isOvertaken(record, age, field)
    if not age then return false end
    -- Redis may have come back empty, and this key's snapshot may be yet to come.
    if isEmpty(record) then record.restored = { now + ${WAIT_MS}, 0, stamp } end
    local lifted = entryOf(record, 'lifted', 3)
    return lifted and lifted[field] > now - age
  end
`;

/**
 * Puts a process's snapshot of a key into a server that has come back empty.
 *
 * The first process to touch such a key adds the entry `restored`. A record without that entry has
 * survived, and is left alone. Each entry that a snapshot brings gets a note, `restored:<id>`, so that
 * a newer snapshot can take its place and keep what has happened since. For example, A puts back 40,
 * and 2 calls pass. B then brings its newer 45, and the count is 47. A ban's note has, in place of an
 * amount, the end of any ban that was made since.
 *
 * The detail is the snapshot's stamp, its entries, and for each limit that has no entry to copy, its
 * use as pairs of an amount and an expiry.
 */
export const restore = /* lua */ `
  local IS_BAN = { block = true, pause = true }

  local function restore(claim)
    local record, takenAt, entries, uses = claim.record, unpack(claim.detail)
    local merge = entryOf(record, 'restored', 3)
    if not merge and not isEmpty(record) then return end
    -- A snapshot that has this very entry was taken from this record, and is part of it already.
    if merge and (merge[TAKEN_AT] >= takenAt or merge[OPENED] == (entries.restored or {})[OPENED]) then return end
    record.restored, changed[record] = { now + ${WAIT_MS}, takenAt, merge and merge[OPENED] or stamp }, true

    local function noteOf(id) return entryOf(record, 'restored:' .. id, 5) end
    local function note(id, amount)
      local expiresAt = record[id][EXPIRES_AT]
      record['restored:' .. id] = { min(expiresAt, now + ${WAIT_MS}), amount, expiresAt, takenAt, stamp }
    end

    -- Set aside what has happened since the loss, and drop what an older snapshot brought.
    local since, isLifted = {}, record.lifted and not noteOf('lifted')
    for n, limit in ipairs(claim) do
      local older = noteOf(limit.id)
      if older or entries[limit.id] or #uses[n] > 0 then
        local used = measure(limit)
        since[n] = { used - (older and older[USED] or 0), limit.usage and limit.usage[EXPIRES_AT] }
        record[limit.id] = nil
      end
    end
    for name, older in next, record do
      local id = name:match('^restored:(.+)')
      local entry = id and record[id]
      -- With no limit to merge by, only a fixed window can be corrected. Any other count that has
      -- changed since stays, unless the newer snapshot has less.
      local isChanged = entry and entry[USED] and entry[USED] ~= older[USED]
      local newer = id and (entries[id] or {})[USED] or 0
      if isChanged and id:find('^f%d') and entry[EXPIRES_AT] == older[3] then
        entry[USED], older[USED] = max(0, entry[USED] - older[USED] + newer), newer
      elseif id and not (isChanged and newer >= older[USED]) then
        record[name] = nil
        if entry then record[id] = IS_BAN[id] and older[USED] > now and { older[USED] } or nil end
      end
    end

    for id, entry in next, entries do
      local ownEnd = record[id] and record[id][EXPIRES_AT]
      local isTaken = not ownEnd or (IS_BAN[id] and entry[EXPIRES_AT] > ownEnd)
      if isTaken and entry[EXPIRES_AT] > now and not (IS_BAN[id] and isLifted) then
        record[id] = entry
        note(id, entry[USED] or ownEnd or 0)
      end
    end
    for n, change in next, since do
      local limit = claim[n]
      for _, use in ipairs(uses[n]) do
        measure(limit)
        if use[2] > now then charge(limit, use[1], nil, use[2]) end
      end
      local used = measure(limit)
      if used > 0 then note(limit.id, used) end
      if change[1] > 0 then charge(limit, change[1], nil, change[2]) end
      if change[1] < 0 and used > 0 then refund(limit, -change[1], limit.usage[EXPIRES_AT], now) end
    end
  end

  function operations.restore(claim)
    restore(claim)
    answerState(claim)
  end
`;
