import { freePort } from '../support/redis-server.js';

/** Ways for a server to fail and come back, and what the log then gives as the cause. */
export const FAULTS = {
  killed: {
    begin: (server) => server.kill(),
    end: (server) => server.restart(),
    cause: /connection lost|ECONNRE|EPIPE/,
  },
  frozen: {
    begin: (server) => server.freeze(),
    end: (server) => server.thaw(),
    cause: /no answer within/,
  },
  'out of memory': {
    begin: (server) => server.cli('config', 'set', 'maxmemory', 1),
    end: (server) => server.cli('config', 'set', 'maxmemory', 0),
    cause: /OOM/,
  },
  'read-only': {
    begin: async (server) => server.cli('replicaof', '127.0.0.1', await freePort()),
    end: (server) => server.cli('replicaof', 'no', 'one'),
    cause: /READONLY/,
  },
};
