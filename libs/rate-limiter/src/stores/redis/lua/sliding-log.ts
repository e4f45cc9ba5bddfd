import { MAX_LOG_ENTRIES } from '../../../limits/algorithms/sliding-log.js';

/**
 * A log's entries are in a ledger, which counts only while the limit's entry in the record lasts: a reset voids the log.
 *
 * A wait may end far from the oldest entry: with 90,000 in use and the limit lowered to 100, 89,900 must return
 * first. So the search starts at the nearer end of the log, or at the bookmark that the last long search left in
 * the record, under the name `mark:<limit id>`.
 */
export const slidingLog = /* lua */ `
function makers.slidingLog()
  local ledger = getLedger()
  local NEAR, STAYING, STAMP = 16, 2, 3

  -- A process that keeps no bookmarks may have charged the log since, which the stamp shows.
  local function bookmarkOf(usage, limit)
    local bookmark = limit.record['mark:' .. limit.id]
    return bookmark and bookmark[STAMP] == usage[EXPIRES_AT] and bookmark
  end

  -- Changes the one entry that returns at a time.
  local function change(usage, limit, returnsAt, by)
    local key, name = limit.ledger, string.format('%d', returnsAt)
    local member = call('ZRANGEBYSCORE', key, returnsAt, returnsAt)[1]
    local before = member and ledger.amountOf(member) or 0
    if before + by > 0 then ledger.put(key, name, before + by, returnsAt) end
    if member then ledger.remove(key, name, before) end
    local bookmark = bookmarkOf(usage, limit)
    if bookmark and returnsAt > bookmark[EXPIRES_AT] then
      bookmark[STAYING] = max(0, bookmark[STAYING] + max(by, -before))
    end
  end

  -- From the entry of a rank, after which so much is staying, to the first after which at most the
  -- target is. Gives its time, what stays after it, and how many entries were passed.
  local function walk(key, rank, staying, target)
    local isForward, page, passed = staying > target, 2, 0
    while isForward or rank > 0 do
      local from, to = rank + 1, rank + page
      if not isForward then from, to = max(1, rank - page + 1), rank end
      local entries = call('ZRANGE', key, from, to, 'WITHSCORES')
      if #entries == 0 then break end
      for n = 1, #entries, 2 do
        local at = isForward and n or #entries - n
        local amount = ledger.amountOf(entries[at])
        passed = passed + 1
        if isForward then staying = staying - amount end
        if staying <= target and (isForward or staying + amount > target) then
          return tonumber(entries[at + 1]), staying, passed
        end
        if not isForward then staying = staying + amount end
      end
      rank, page = isForward and to or from - 1, min(page * 4, 1024)
    end
  end

  local function startFor(usage, limit, target, inUse)
    if inUse - target <= NEAR then return 0, inUse end
    local entries = call('ZCARD', limit.ledger) - 1
    if entries == inUse then return inUse - target - 1, target + 1 end
    local bookmark = bookmarkOf(usage, limit)
    if bookmark and math.abs(bookmark[STAYING] - target) < min(target, inUse - target) then
      return call('ZCOUNT', limit.ledger, '(0', bookmark[EXPIRES_AT]), bookmark[STAYING]
    end
    if target < inUse - target then return entries, 0 end
    return 0, inUse
  end

  local function charge(usage, limit, inUse, amount, expiresAt)
    if inUse == 0 then
      call('DEL', limit.ledger)
      limit.record['mark:' .. limit.id] = nil
    end
    if limit.count > ${MAX_LOG_ENTRIES} and call('ZCARD', limit.ledger) > ${MAX_LOG_ENTRIES} then
      local newest = call('ZRANGE', limit.ledger, -1, -1, 'WITHSCORES')
      change(usage, limit, tonumber(newest[2]), -ledger.amountOf(newest[1]))
      amount, expiresAt = amount + ledger.amountOf(newest[1]), max(expiresAt, tonumber(newest[2]))
    end
    change(usage, limit, expiresAt, amount)
    local bookmark = bookmarkOf(usage, limit)
    usage[EXPIRES_AT] = max(usage[EXPIRES_AT], expiresAt)
    if bookmark then bookmark[STAMP] = usage[EXPIRES_AT] end
    return expiresAt
  end

  return {
    fields = 1,
    inUse = function(usage, limit) return ledger.total(limit.ledger) end,
    timeUntil = function(usage, limit, target, inUse)
      local rank, staying = startFor(usage, limit, target, inUse)
      local time, after, passed = walk(limit.ledger, rank, staying, target)
      if not time then return usage[EXPIRES_AT] - now end
      if passed > NEAR and after >= 0 then
        limit.record['mark:' .. limit.id] = { time, after, usage[EXPIRES_AT] }
        changed[limit.record] = true
      end
      return time - now
    end,
    charge = function(usage, limit, inUse, amount)
      return charge(usage, limit, inUse, amount, now + limit.window)
    end,
    chargeLate = charge,
    refund = function(usage, limit, amount, expiresAt)
      change(usage, limit, expiresAt, -amount)
    end,
  }
end
`;
