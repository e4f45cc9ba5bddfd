/** A record holds only whole numbers from 0, so a priority is stored in thousandths above this. */
export const PRIORITY_ZERO = 2 ** 52;

/**
 * Counts the processes whose waiters go before a claim. Each process that waits for a key has an entry
 * `wait:<process>` in the key's record. A claim's queue position is the name of its own process's entry,
 * how long that process has waited or -1, and its priority as it is stored.
 */
export const queuePositions = /* lua */ `
local function countAhead(record, position, fits)
  local SINCE, GRACE, PRIORITY = 2, 3, 4
  local ownId, waited, priority = unpack(position)
  local ahead, since, own = 0, now - waited, record[ownId]
  -- A claim ages on its way here, so two processes of one age could each find the other ahead.
  if own and waited >= 0 and own[PRIORITY] == priority then since = min(since, own[SINCE]) end
  for id, other in next, record do
    if #other == 4 and id ~= ownId and id:find('^wait:') and other[EXPIRES_AT] > now then
      -- The format lets any small number stand for a priority of 0.
      local lead = (other[PRIORITY] < 2^32 and ${PRIORITY_ZERO} or other[PRIORITY]) - priority
      if lead > 0 or (lead == 0 and other[SINCE] < since) then
        ahead = ahead + 1
        -- A process that holds back a claim which fits may be dead. Its entry now lasts only for its grace.
        if fits and other[EXPIRES_AT] > now + other[GRACE] then
          other[EXPIRES_AT], changed[record] = now + other[GRACE], true
        end
      end
    end
  end
  return ahead
end
`;
