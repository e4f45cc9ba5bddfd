import { MAX_WAIT } from '../../../limits/exact-math.js';

export const arithmetic = /* lua */ `
local floor, ceil, min, max = math.floor, math.ceil, math.min, math.max
local MAX_WAIT = ${MAX_WAIT}

-- The quotient and remainder of (a * b + extra) / divisor, exact for b and divisor below 2^40.
local function divide(a, b, extra, divisor)
  local total = a * b + extra
  if total < 2^52 then return floor(total / divisor), total % divisor end
  -- Long multiplication by the base-2048 digits of a, reducing as it goes.
  local quotient, rest = 0, 0
  for shift = 44, 0, -11 do
    rest = rest * 2048 + b * (floor(a / 2^shift) % 2048)
    if shift == 0 then rest = rest + extra end
    quotient, rest = quotient * 2048 + floor(rest / divisor), rest % divisor
  end
  return quotient, rest
end
`;
