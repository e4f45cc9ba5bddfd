/** All but a claim on its own. Each gets the place in `input` of its claims, and their number. */
export const operations = /* lua */ `
local function makeOperations()
  local operations = {}

  local function claimAt(at) return input[at], allTerms[input[at + 1]], input[at + 2], input[at + 3] end

  function operations.acquire(first, claims)
    local start, last, admitted, fits = length, first + claims * 4 - 1, true, {}
    for at = first, last, 4 do
      local index, terms, cost = claimAt(at)
      fits[at] = read(index, terms, cost, 1)
      admitted = admitted and (fits[at] == 1 or terms.shadow)
    end
    for at = first, last, 4 do
      local index, terms, cost, holder = claimAt(at)
      if fits[at] == 0 and terms.blockMs > 0 then startBlock(index, terms, cost, start) end
      finish(index, terms, cost, holder, start, admitted and fits[at] or 0)
      start = start + 2 + #terms * 3
    end
  end

  function operations.peek(at)
    local start, index, terms, cost = length, claimAt(at)
    read(index, terms, cost, 1)
    finish(index, terms, cost, nil, start, 0)
  end

  -- Answers as peek does, but with the time that each new charge lapses.
  function operations.adjust(at)
    local index, terms, _, changes = claimAt(at)
    local record, start, lapses = records[index] or load(index), length, {}
    for n, limit in ipairs(terms) do
      local amount, lapsesAt, chargedAt = unpack(changes[n])
      local used = seek(limit, index, record)
      if amount > 0 then
        lapses[n] = charge(limit, index, used, amount)
      elseif amount < 0 and used > 0 and lapsesAt > now then
        limit.refund(limit.usage, limit, -amount, lapsesAt, chargedAt)
        changed[index] = true
      end
    end
    operations.peek(at)
    for n = 1, #terms do reply[start + 2 + n * 3] = lapses[n] or 0 end
  end

  local function onLeases(method)
    return function(at)
      local index, terms, cost, holder = claimAt(at)
      for _, limit in ipairs(terms) do
        local amount = limit.weighted and cost or 1
        if limit.leased and amount > 0 then limit.algorithm[method](KEYS[index] .. limit.suffix, amount, holder) end
      end
    end
  end
  operations.release, operations.renew = onLeases('release'), onLeases('renew')

  function operations.block(at)
    local index, _, _, duration = claimAt(at)
    local record = records[index] or load(index)
    record.block, changed[index] = { now + duration }, true
  end

  function operations.reset(at)
    local index = input[at]
    records[index], storedExpiry[index], changed[index] = {}, 0, true
  end

  return operations
end
`;
