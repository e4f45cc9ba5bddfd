import { call } from './call.js';

const KEPT_MS = 400 * 86_400_000;

/**
 * Reads the epoch that names a server's data, and writes it again. A missing epoch is made anew.
 *
 * The script cache tells a restart from a `FLUSHALL`, which leaves scripts alone. A server is sent an
 * epoch key's own `warm` script only once it has that key. So a server with the script and no key was
 * flushed, and one with neither is new.
 */
export function epochScript(kind: 'warm' | 'cold', ownName = ''): string {
  return /* lua */ `-- ${ownName}${call}
local time = call('TIME')
local epoch = call('MGET', KEYS[1])[1] or '${kind}:' .. time[1] .. '.' .. time[2]
call('SET', KEYS[1], epoch, 'PX', '${KEPT_MS}')
return epoch
`;
}
