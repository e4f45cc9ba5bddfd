import { lateWrites, restore } from './recovery.js';

/** All but a claim on its own. Each gets the place in `input` of its claims, and their number. */
export const operations = /* lua */ `
local function makeOperations()
  local operations = {}
${lateWrites}
  local function claimAt(at)
    local terms, amounts = termsOf[input[at + 1]], input[at + 2]
    useCalendars(terms, amounts)
    return input[at], terms, amounts, input[at + 3]
  end

  function operations.acquire(first, claims)
    local start, last, admitted, fits = length, first + claims * 4 - 1, true, {}
    for at = first, last, 4 do
      local index, terms, amounts = claimAt(at)
      fits[at] = readToCharge(index, terms, amounts, 1)
      admitted = admitted and (fits[at] == 1 or terms.shadow)
    end
    for at = first, last, 4 do
      local index, terms, amounts, holder = claimAt(at)
      finish(index, terms, amounts, holder, start, admitted and fits[at] or 0)
      start = start + 3 + #terms * 3
    end
  end

  function operations.peek(at)
    local start, index, terms, amounts = length, claimAt(at)
    read(index, terms, amounts, 1)
    finish(index, terms, amounts, nil, start, 0)
  end

  -- Answers as for a charge, but with the block.
  local function answerChange(index, terms, lapses)
    local start, record = length, records[index]
    read(index, terms, -1, 1)
    finish(index, terms, -1, nil, start, 0)
    reply[start + 1], reply[start + 3] = 0, record.reset and record.reset[2] or 0
    for n = 1, #terms do reply[start + 3 + n * 3] = lapses[n] or 0 end
  end

  -- A window that was restored may hold the charge under another lapse time
  -- than its receipt names, so what can't be found there comes off the oldest use.
  local function refund(limit, index, used, amount, lapsesAt, chargedAt)
    local target = max(0, used - amount)
    changed[index] = true
    limit.refund(limit.usage, limit, amount, lapsesAt, chargedAt)
    local left = seek(limit, index, records[index])
    while left > target and not limit.algorithm.refills do
      local before = left
      limit.refund(limit.usage, limit, left - target, now + limit.timeUntil(limit.usage, limit, left - 1, left))
      left = seek(limit, index, records[index])
      if left >= before then break end
    end
  end
${restore}
  function operations.restore(at)
    local index, terms, _, detail = claimAt(at)
    restore(index, terms, detail)
    answerChange(index, terms, {})
  end

  -- The detail is the charge's time and reset mark, a holder if what is added is pending, and the
  -- charge's own holder. Then for each limit: the change, the lapse time, and what is pending.
  function operations.adjust(at)
    local index, terms, _, detail = claimAt(at)
    local record, lapses = records[index] or load(index), {}
    local chargedAt, resetId, holder, firstHolder = unpack(detail, 1, 4)
    -- A mark is a time. One that is older than the charge has come back with a snapshot or a replica.
    local mark = record.reset and record.reset[2] or resetId
    local isCurrent = mark == resetId or mark < chargedAt
    for n, limit in ipairs(terms) do
      local amount, lapsesAt, pending = unpack(detail[4 + n])
      local used = seek(limit, index, record)
      if amount > 0 then
        lapses[n] = charge(limit, index, used, amount, holder)
      elseif amount < 0 and used > 0 and (lapsesAt > now or limit.rates) and isCurrent then
        refund(limit, index, used, -amount, lapsesAt, chargedAt)
      end
      if amount < 0 and pending > 0 then
        local ledger, key = getLedger(), KEYS[index] .. limit.pending
        if ledger.remove(key, firstHolder, pending) and pending + amount > 0 and lapsesAt > now then
          ledger.put(key, firstHolder, pending + amount, min(lapsesAt, now + leaseTtl))
        end
      end
    end
    answerChange(index, terms, lapses)
  end

  -- The detail is a holder. For use from an outage, it goes on with the time until it lapses, and its age.
  function operations.record(at)
    local index, terms, amounts, detail = claimAt(at)
    local record, lapses = records[index] or load(index), {}
    local holder, lapsesIn, age = unpack(detail)
    local isWiped = isOvertaken(index, age, RESET_AT)
    for n, limit in ipairs(terms) do
      local amount = type(amounts) == 'table' and amounts[n] or amounts
      if amount > 0 and (limit.leased or not isWiped) then
        local used = seek(limit, index, record)
        lapses[n] = charge(limit, index, used, amount, holder, lapsesIn and now + lapsesIn)
      end
    end
    answerChange(index, terms, lapses)
  end

  -- Gives the mark that the limit's open window had.
  local function raiseMark(limit, index, mark)
    local record, id = records[index], 'alert:' .. limit.id
    local before = record[id] and record[id][2] or 0
    if mark > before then record[id], changed[index] = { limit.usage[EXPIRES_AT], mark }, true end
    return before
  end

  -- The detail has each limit's levels, lowest first: a mark, and the usage that reaches it. The
  -- answer has the earlier marks in place of lapse times, and final usage.
  function operations.alert(at)
    local start, index, terms, _, detail = length, claimAt(at)
    local record, marks, finals = records[index] or load(index), {}, {}
    for n, limit in ipairs(terms) do
      local used = #detail[n] > 0 and seek(limit, index, record) or 0
      if used > 0 then
        local mark = 0
        finals[n] = max(0, used - getLedger().total(KEYS[index] .. limit.pending))
        for _, level in ipairs(detail[n]) do
          if level[2] <= finals[n] then mark = level[1] end
        end
        marks[n] = raiseMark(limit, index, mark)
      end
    end
    answerChange(index, terms, marks)
    for n, final in next, finals do reply[start + 1 + n * 3] = final end
  end

  -- For these two, the detail lists holdings: a ledger's suffix, a holder, an amount, a lapse time.
  function operations.release(at)
    for _, holding in ipairs(input[at + 3]) do
      getLedger().remove(KEYS[input[at]] .. holding[1], holding[2], holding[3])
    end
  end

  function operations.renew(at, _, wasLost)
    local ledger = getLedger()
    for _, holding in ipairs(input[at + 3]) do
      local suffix, holder, amount, lapsesAt = unpack(holding)
      local key = KEYS[input[at]] .. suffix
      ledger.total(key)
      -- Permits that Redis has lost are put back. A charge that has become final stays so.
      if lapsesAt == 0 then
        ledger.put(key, holder, amount, now + leaseTtl)
      elseif lapsesAt > now and (wasLost or ledger.remove(key, holder, amount)) then
        ledger.put(key, holder, amount, min(lapsesAt, now + leaseTtl))
      end
    end
  end

  -- After an outage, pending charges are put back too, as they may have expired or been lost.
  function operations.reinstate(at) operations.renew(at, 1, true) end

  -- The detail is a place, and then how long it lasts and its grace, unless it is given up.
  function operations.stand(at)
    local index, _, _, detail = claimAt(at)
    local record, id, waited, priority, lasts, grace = records[index] or load(index), unpack(detail)
    record[id], changed[index] = lasts and { now + lasts, max(0, now - waited), grace, priority }, true
  end

  -- The detail is the block's duration and its quiet time, its age, and whether it is a pause.
  function operations.block(at)
    local index, _, _, detail = claimAt(at)
    local record = records[index] or load(index)
    if isOvertaken(index, detail[3], UNBLOCKED_AT) then return end
    local function extend(id, duration)
      record[id] = { max(now + duration, record[id] and record[id][EXPIRES_AT] or 0) }
      -- This ban has to outlast one that a snapshot brought, if a newer snapshot takes that one away.
      local note = id ~= 'quiet' and entryOf(record, 'restored:' .. id, 5)
      if note then note[USED] = max(note[USED], now + duration) end
    end
    if detail[1] > 0 then extend('block', detail[1]) end
    if detail[1] > 0 and detail[4] then extend('pause', detail[1]) end
    if detail[2] > detail[1] then extend('quiet', detail[2]) end
    changed[index] = true
  end

  -- For this and for a reset, the detail is an age.
  function operations.unblock(at)
    local index = input[at]
    local record = records[index] or load(index)
    noteLifted(index, input[at + 3], false)
    if not record.block then return end
    if not record.quiet or record.quiet[EXPIRES_AT] < record.block[EXPIRES_AT] then record.quiet = record.block end
    record.block, record.pause, changed[index] = nil, nil, true
  end

  -- Leaves a mark for as long as what it wiped would have lasted, so that no refund of that counts.
  function operations.reset(at)
    local index = input[at]
    local record, latest = records[index] or load(index), now
    noteLifted(index, input[at + 3], true)
    local mark = max(now, record.reset and (record.reset[2] or 0) + 1 or 1)
    for id, usage in next, record do
      if not id:find('^wait:') and id ~= 'lifted' then
        latest, record[id] = max(latest, usage[EXPIRES_AT]), nil
      end
    end
    record.reset, changed[index] = { latest, mark }, true
  end

  return operations
end
`;
