import { call } from './call.js';

/** Uses each command that only ledgers need, on a key of its own, and leaves nothing behind. */
export const ACL_CHECK_SCRIPT = /* lua */ `${call}
local key = KEYS[1]
call('DEL', key)
call('PEXPIRE', key, 1000)
for _, command in ipairs({
  { 'PTTL' }, { 'ZCARD' }, { 'ZSCORE', 'a' }, { 'ZCOUNT', 0, 1 }, { 'ZRANGE', 0, 1 },
  { 'ZRANGEBYSCORE', 0, 1 }, { 'ZREMRANGEBYSCORE', 0, 1 }, { 'ZREM', 'a' },
  { 'ZADD', 'XX', 1, 'a' }, { 'ZINCRBY', 1, 'a' }, { 'DEL' },
}) do
  call(command[1], key, unpack(command, 2))
end
`;
