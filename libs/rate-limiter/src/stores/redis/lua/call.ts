/**
 * Runs a command. Redis's own errors don't say which one it has refused. The error is raised as
 * text, as Redis 6 can't report a table.
 */
export const call = /* lua */ `
local function call(command, ...)
  local result = redis.pcall(command, ...)
  if type(result) == 'table' and result.err then error(result.err .. ' (in ' .. command .. ')', 0) end
  return result
end
`;
