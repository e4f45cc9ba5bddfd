/** Runs a command. Redis's own errors don't say which one it has refused. */
export const call = /* lua */ `
local function call(command, ...)
  local result = redis.pcall(command, ...)
  if type(result) == 'table' and result.err then error({ err = result.err .. ' (in ' .. command .. ')' }) end
  return result
end
`;
