import assert from 'node:assert/strict';
import { spawn, spawnSync } from 'node:child_process';
import { randomInt } from 'node:crypto';
import { text } from 'node:stream/consumers';
import { fileURLToPath } from 'node:url';
import { own } from './processes.js';

/** Read from the sources, as tsc copies no Lua. */
const USERS_SCRIPT = fileURLToPath(new URL('../../src/harness/users.lua', import.meta.url));

interface Load {
  connections?: number;
  forwardedFor?: string;
  /** Each request names one of so many users in `x-user`. */
  users?: number;
}

export function requireWrk(): void {
  assert(!spawnSync('wrk', ['--version']).error, 'This needs wrk, which is not installed.');
}

/** Keeps a URL busy over keep-alive connections. */
export async function wrk(
  url: string,
  ms: number,
  { connections = 64, forwardedFor, users }: Load,
) {
  const flags = ['-t1', `-c${connections}`, '-d60s', '--timeout', '60s', url];
  if (forwardedFor) flags.unshift('-H', `X-Forwarded-For: ${forwardedFor}`);
  if (users) {
    flags.unshift('-s', USERS_SCRIPT);
    flags.push('--', `${users}`, `${randomInt(2 ** 31)}`);
  }
  const child = own(spawn('wrk', flags, { stdio: ['ignore', 'pipe', 'inherit'] }));
  // Its own duration is whole seconds, but it reports when interrupted.
  setTimeout(() => child.kill('SIGINT'), ms);
  const output = await text(child.stdout);
  const read = (pattern: RegExp) => Number(pattern.exec(output)?.[1] ?? 0);
  const requests = read(/(\d+) requests in/);
  assert(requests > 0 && !output.includes('Socket errors'), `wrk failed:\n${output}`);
  return {
    requests,
    refused: read(/Non-2xx or 3xx responses: (\d+)/),
    perSecond: read(/Requests\/sec:\s+([\d.]+)/),
  };
}
