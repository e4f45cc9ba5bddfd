export const leakyBucket = /* lua */ `
function makers.leakyBucket()
  local bucket = makers.tokenBucket()
  local refund = bucket.refund
  bucket.paced = true
  bucket.refund = function(usage, limit, amount, lapsesAt, chargedAt)
    if usage[EXPIRES_AT] == lapsesAt then refund(usage, limit, amount, lapsesAt, chargedAt) end
  end
  return bucket
end
`;
