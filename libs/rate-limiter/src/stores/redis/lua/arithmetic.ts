/** The quotient and remainder of `(a * b + extra) / divisor`, exact for `b` and `divisor` below 2^40. */
export const divide = /* lua */ `
local function divide(a, b, extra, divisor)
  local total = a * b + extra
  if total < 2^52 then return floor(total / divisor), total % divisor end
  -- A double would round the product. So multiply by one base-2048 digit of a at a time, and reduce after each.
  local quotient, rest = 0, 0
  for shift = 44, 0, -11 do
    rest = rest * 2048 + b * (floor(a / 2^shift) % 2048)
    if shift == 0 then rest = rest + extra end
    quotient, rest = quotient * 2048 + floor(rest / divisor), rest % divisor
  end
  return quotient, rest
end
`;
