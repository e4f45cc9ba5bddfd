/**
 * Deciding claims. A claim is four values in `input`: its key's index, its terms' index, its cost
 * and a detail. `reply` starts with the time. A verdict in it is how often it was granted, then the block left or the
 * delay, then for each limit the permits in use, the time to reset, and the wait or the lapse time.
 */
export const decisions = /* lua */ `
local reply, length = { now }, 1

-- Points a limit at a key, and gives the permits in use there.
local function seek(limit, index, record)
  local usage = record[limit.id]
  if usage and (#usage ~= limit.fields or usage[EXPIRES_AT] <= now) then usage = false end
  limit.usage = usage or false
  if limit.suffix then limit.ledger = KEYS[index] .. limit.suffix end
  return (usage or limit.leased) and limit.inUse(usage, limit) or 0
end

local function charge(limit, index, used, amount, holder)
  if not limit.leased then
    if not limit.usage then
      limit.usage = {}
      for at = 1, limit.fields do limit.usage[at] = 0 end
      records[index][limit.id] = limit.usage
    end
    changed[index] = true
  end
  return limit.charge(limit.usage, limit, used, amount, holder)
end

-- Starts a claim's verdict, with how many of so many repeats of it fit.
local function read(index, terms, cost, repeats)
  local record, start = records[index] or load(index), length
  local blocked = record.block and max(0, record.block[EXPIRES_AT] - now) or 0
  if blocked > 0 then repeats = 0 end
  reply[start + 1], reply[start + 2] = 0, blocked
  for n = 1, #terms do
    local limit, slot = terms[n], start + n * 3
    local used, amount, wait = seek(limit, index, record), limit.weighted and cost or 1, 0
    local room = (limit.paced and not terms.mayWait) and 0 or limit.capacity - amount
    if amount > limit.maxCharge then
      wait, repeats = UNKNOWN, 0
    elseif used > room then
      wait, repeats = limit.timeUntil(limit.usage, limit, room, used), 0
    elseif repeats > 1 and amount > 0 then
      repeats = min(repeats, floor((limit.capacity - used) / amount))
    end
    reply[slot] = used
    reply[slot + 1] = 0
    reply[slot + 2] = wait
  end
  length = start + 2 + #terms * 3
  return repeats
end

-- Charges a claim that was read so many times, and completes the verdict that follows reply[start].
local function finish(index, terms, cost, holder, start, grants)
  reply[start + 1] = grants
  for n = 1, #terms do
    local limit, slot = terms[n], start + n * 3
    local used, amount = reply[slot], (limit.weighted and cost or 1) * grants
    if amount > 0 then
      if limit.paced and used > 0 then
        reply[start + 2] = max(reply[start + 2], limit.timeUntil(limit.usage, limit, 0, used))
      end
      reply[slot + 2] = charge(limit, index, used, amount, holder)
      used = used + amount
      reply[slot] = used
    end
    local target = (used < limit.capacity and used or limit.capacity) - 1
    if target >= 0 and not limit.leased then
      reply[slot + 1] = limit.timeUntil(limit.usage, limit, target, used)
    end
  end
end

local function startBlock(index, terms, cost, start)
  local longest
  for n = 1, #terms do
    local slot = start + 2 + n * 3
    if (terms[n].weighted and cost or 1) > terms[n].maxCharge then return end
    if reply[slot] > (longest and reply[longest] or 0) then longest = slot end
  end
  if not longest or reply[start + 2] > 0 then return end
  reply[longest] = max(reply[longest], terms.blockMs)
  records[index].block, changed[index] = { now + reply[longest] }, true
end

-- One claim, made so many times. If only some pass, a second verdict answers the rest.
local function acquireAlone(index, terms, cost, holder, repeats)
  local start = length
  local grants = read(index, terms, cost, repeats)
  if grants == 0 and terms.blockMs > 0 then startBlock(index, terms, cost, start) end
  finish(index, terms, cost, holder, start, grants)
  if grants > 0 and grants < repeats then acquireAlone(index, terms, cost, holder, 1) end
end
`;
