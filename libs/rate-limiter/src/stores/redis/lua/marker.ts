import { call } from './call.js';

const KEPT_MS = 400 * 86_400_000;

/**
 * Reads the marker that names a server's data, and writes it again. A missing one is made anew, and
 * begins with the argument: whether the server had this script. That tells a flush, which leaves
 * scripts alone, from a restart.
 */
export const MARKER_SCRIPT = /* lua */ `${call}
local time = call('TIME')
local marker = call('MGET', KEYS[1])[1] or ARGV[1] .. ':' .. time[1] .. '.' .. time[2]
call('SET', KEYS[1], marker, 'PX', '${KEPT_MS}')
return marker
`;
