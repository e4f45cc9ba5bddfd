/** A token bucket whose calls take turns. Only the latest turn can be given back, as later turns are booked behind the others. */
export const leakyBucket = /* lua */ `
function makers.leakyBucket()
  local bucket = makers.tokenBucket()
  local refund = bucket.refund
  bucket.paced = true
  bucket.refund = function(usage, limit, amount, expiresAt, chargedAt)
    if usage[EXPIRES_AT] == expiresAt then refund(usage, limit, amount, expiresAt, chargedAt) end
  end
  return bucket
end
`;
