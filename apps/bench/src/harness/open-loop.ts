import { get, type IncomingMessage, type RequestOptions } from 'node:http';
import { setTimeout as sleep } from 'node:timers/promises';

/** Starts calls on schedule, whether or not earlier ones have ended, then waits for them all. */
export async function openLoop<T>(
  perSecond: number,
  seconds: number,
  send: (dueAt: number) => Promise<T>,
): Promise<T[]> {
  const start = performance.now();
  const calls: Promise<T>[] = [];
  while (calls.length < perSecond * seconds) {
    const dueAt = start + (calls.length * 1000) / perSecond;
    if (dueAt > performance.now()) await sleep(1);
    else calls.push(send(dueAt));
  }
  return Promise.all(calls);
}

/** Resolves when the whole response has been read. */
export function request(url: string, options: RequestOptions = {}): Promise<IncomingMessage> {
  return new Promise((resolve, reject) => {
    get(url, options, (response) => {
      response.on('error', reject).on('end', () => resolve(response));
      response.resume();
    }).on('error', reject);
  });
}
