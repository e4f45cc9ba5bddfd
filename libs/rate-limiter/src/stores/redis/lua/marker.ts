import { call } from './call.js';

const KEPT_MS = 400 * 86_400_000;

/**
 * Reads the marker that names a server's data, and writes it again. A missing one is made anew.
 *
 * A server gets a marker's own warm script only once it has that marker. So one that has the script
 * and no marker was flushed, which leaves scripts alone, and one that has neither is new.
 */
export function markerScript(kind: 'warm' | 'cold', ownName = ''): string {
  return /* lua */ `-- ${ownName}${call}
local time = call('TIME')
local marker = call('MGET', KEYS[1])[1] or '${kind}:' .. time[1] .. '.' .. time[2]
call('SET', KEYS[1], marker, 'PX', '${KEPT_MS}')
return marker
`;
}
