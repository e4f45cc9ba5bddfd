/** A record holds only whole numbers from 0, so a priority is stored in thousandths above this. */
export const PRIORITY_ZERO = 2 ** 52;

/**
 * The processes that wait for a key. Each has an entry `wait:<process>` in its record. A `place` is
 * a process's entry name, how long it has waited or -1, and its priority as it is stored.
 */
export const queuePositions = /* lua */ `
-- Those that hold back a claim that fits have to show up within their grace.
local function countAhead(index, place, fits)
  local SINCE, GRACE, PRIORITY = 2, 3, 4
  local ahead, since, own = 0, now - place[2], records[index][place[1]]
  -- A claim ages on its way here, so two processes of one age could each find the other ahead.
  if own and place[2] >= 0 and own[PRIORITY] == place[3] then since = min(since, own[SINCE]) end
  for id, other in next, records[index] do
    if #other == 4 and id ~= place[1] and id:find('^wait:') and other[EXPIRES_AT] > now then
      -- The format lets any small number stand for a priority of 0.
      local lead = (other[PRIORITY] < 2^32 and ${PRIORITY_ZERO} or other[PRIORITY]) - place[3]
      if lead > 0 or (lead == 0 and other[SINCE] < since) then
        ahead = ahead + 1
        if fits and other[EXPIRES_AT] > now + other[GRACE] then
          other[EXPIRES_AT], changed[index] = now + other[GRACE], true
        end
      end
    end
  end
  return ahead
end
`;
