/**
 * What the store can do. Each operation gets the place in `input` of its first claim and the number
 * of claims. A claim is four values: its key's index, its terms' index, its cost and a detail.
 */
export const operations = /* lua */ `
local reply, length = {}, 0
local operations = {}

local function usageOf(record, limit)
  local usage = record[limit.id]
  if usage and #usage == limit.fields and usage[EXPIRES_AT] > now then return usage end
end

local function inUse(usage, limit, key)
  if not usage and not limit.leased then return 0 end
  return limit.algorithm.inUse(usage, limit, limit.suffix and key .. limit.suffix)
end

local function charge(index, limit, used, amount, holder)
  local record, usage = loaded[index], nil
  if not limit.leased then
    usage = usageOf(record, limit)
    if not usage then
      usage = {}
      for at = 1, limit.fields do usage[at] = 0 end
      record[limit.id] = usage
    end
    changed[index] = true
  end
  return limit.algorithm.charge(usage, limit, used, amount, limit.suffix and KEYS[index] .. limit.suffix, holder)
end

local function timeUntil(index, limit, target, used)
  local ledgerKey = limit.suffix and KEYS[index] .. limit.suffix
  return limit.algorithm.timeUntil(loaded[index][limit.id], limit, target, ledgerKey, used)
end

-- Adds a claim's verdict to the reply: its state, the block left or the delay, and for each limit
-- the permits in use, the time to reset, and the wait or the time a charge lapses.
local function read(at)
  local index, terms, cost = input[at], allTerms[input[at + 1]], input[at + 2]
  local record = recordAt(index)
  local blocked = record.block and max(0, record.block[EXPIRES_AT] - now) or 0
  local fits, start = blocked == 0, length
  reply[start + 1], reply[start + 2] = 0, blocked
  length = length + 2
  for n = 1, #terms do
    local limit = terms[n]
    local used = inUse(usageOf(record, limit), limit, KEYS[index])
    local amount = limit.weighted and cost or 1
    local room = (limit.paced and not terms.mayWait) and 0 or limit.capacity - amount
    local wait = 0
    if amount > limit.maxCharge then wait = UNKNOWN
    elseif used > room then wait = timeUntil(index, limit, room, used) end
    fits = fits and wait == 0
    reply[length + 1], reply[length + 2], reply[length + 3] = used, 0, wait
    length = length + 3
  end
  if fits then reply[start + 1] = 1 end
  return fits or terms.shadow
end

local function startBlock(index, terms, cost, start)
  local longest
  for n = 1, #terms do
    local slot = start + 2 + n * 3
    if (terms[n].weighted and cost or 1) > terms[n].maxCharge then return end
    if reply[slot] > (longest and reply[longest] or 0) then longest = slot end
  end
  if not longest then return end
  reply[longest] = max(reply[longest], terms.blockMs)
  loaded[index].block, changed[index] = { now + reply[longest] }, true
end

-- Finishes the verdict that starts after reply[start], charging it if told to.
local function finish(at, start, charging)
  local index, terms, cost = input[at], allTerms[input[at + 1]], input[at + 2]
  reply[start + 1] = charging and 1 or 0
  for n = 1, #terms do
    local limit, slot = terms[n], start + n * 3
    local used, amount = reply[slot], limit.weighted and cost or 1
    if charging and amount > 0 then
      if limit.paced and used > 0 then
        reply[start + 2] = max(reply[start + 2], timeUntil(index, limit, 0, used))
      end
      reply[slot + 2] = charge(index, limit, used, amount, input[at + 3])
      used = used + amount
      reply[slot] = used
    end
    local target = (used < limit.capacity and used or limit.capacity) - 1
    if target >= 0 and not limit.leased then reply[slot + 1] = timeUntil(index, limit, target, used) end
  end
  return start + 2 + #terms * 3
end

function operations.acquire(first, claims)
  local start, last, admitted = length, first + claims * 4 - 1, true
  for at = first, last, 4 do admitted = read(at) and admitted end
  for at = first, last, 4 do
    local fits, terms = reply[start + 1] == 1, allTerms[input[at + 1]]
    if not fits and terms.blockMs > 0 and reply[start + 2] == 0 then
      startBlock(input[at], terms, input[at + 2], start)
    end
    start = finish(at, start, fits and admitted)
  end
end

function operations.peek(first, claims)
  for at = first, first + claims * 4 - 1, 4 do
    local start = length
    read(at)
    finish(at, start, false)
  end
end

-- The detail holds an amount and a lapse time for each limit. Answers as peek does, but with the
-- time that each new charge lapses.
function operations.adjust(at)
  local index, terms, detail = input[at], allTerms[input[at + 1]], input[at + 3]
  local record, start, lapses = recordAt(index), length, {}
  for n, limit in ipairs(terms) do
    local amount, lapsesAt, usage = detail[n][1], detail[n][2], usageOf(record, limit)
    if amount > 0 then
      lapses[n] = charge(index, limit, inUse(usage, limit, KEYS[index]), amount)
    elseif amount < 0 and usage and lapsesAt > now then
      limit.algorithm.refund(usage, limit, -amount, lapsesAt, limit.suffix and KEYS[index] .. limit.suffix)
      changed[index] = true
    end
  end
  operations.peek(at, 1)
  for n = 1, #terms do reply[start + 2 + n * 3] = lapses[n] or 0 end
end

local function forEachLease(at, action)
  for _, limit in ipairs(allTerms[input[at + 1]]) do
    local amount = limit.weighted and input[at + 2] or 1
    if limit.leased and amount > 0 then action(limit, amount, KEYS[input[at]] .. limit.suffix, input[at + 3]) end
  end
end

function operations.release(at)
  forEachLease(at, function(limit, amount, key, holder) limit.algorithm.release(amount, key, holder) end)
end

-- This also puts back a lease that Redis has lost, or let expire during an outage.
function operations.renew(at)
  forEachLease(at, function(limit, amount, key, holder)
    limit.algorithm.charge(nil, limit, limit.algorithm.inUse(nil, limit, key), amount, key, holder)
  end)
end

function operations.block(at)
  recordAt(input[at]).block, changed[input[at]] = { now + input[at + 3] }, true
end

function operations.reset(at)
  loaded[input[at]], changed[input[at]] = {}, true
end
`;
