import assert from 'node:assert/strict';
import { spawn, spawnSync } from 'node:child_process';
import { text } from 'node:stream/consumers';
import { own } from './processes.js';

const CONNECTIONS = 64;

export function requireWrk(): void {
  assert(!spawnSync('wrk', ['--version']).error, 'This needs wrk, which is not installed.');
}

/** Keeps a URL busy over keep-alive connections. */
export async function wrk(url: string, ms: number, forwardedFor?: string) {
  const flags = ['-t1', `-c${CONNECTIONS}`, '-d60s', '--timeout', '60s', url];
  if (forwardedFor) flags.unshift('-H', `X-Forwarded-For: ${forwardedFor}`);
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
