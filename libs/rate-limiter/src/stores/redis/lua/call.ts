/**
 * Declares `call`, which runs a command and adds its name to any error, as Redis doesn't say which command
 * an ACL has refused. The error is raised as text, as Redis 6 can't report a table.
 */
export const call = /* lua */ `
local function call(command, ...)
  local result = redis.pcall(command, ...)
  if type(result) == 'table' and result.err then error(result.err .. ' (in ' .. command .. ')', 0) end
  return result
end
`;
