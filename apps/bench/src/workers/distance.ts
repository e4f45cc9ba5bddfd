// A TCP relay that makes a server on loopback seem far away, by holding each request for the
// length of a round trip. Node's timers can't wait less than a millisecond, so the relay sleeps in
// `Atomics.wait`, which unlike a busy loop leaves the core to the app under test.
import { once } from 'node:events';
import { connect, createServer, type AddressInfo, type Socket } from 'node:net';
import { serve } from '../harness/child.js';

/** The longest sleep, and so about the longest that a new request goes unnoticed. */
const NAP_MS = 0.1;

const neverWoken = new Int32Array(new SharedArrayBuffer(4));
const held: { dueAt: number; data: Buffer; to: Socket }[] = [];

function passOn(): void {
  const waitMs = held[0]!.dueAt - performance.now();
  if (waitMs > 0) Atomics.wait(neverWoken, 0, 0, Math.min(waitMs, NAP_MS));
  while (held[0] && held[0].dueAt <= performance.now()) {
    const { data, to } = held.shift()!;
    to.write(data);
  }
  if (held.length > 0) setImmediate(passOn);
}

const api = {
  /** Gives the port to use in place of the server's. */
  async start(port: number, roundTripMs: number): Promise<number> {
    const relay = createServer({ noDelay: true }, (near) => {
      const far = connect({ port, host: '127.0.0.1', noDelay: true });
      // An app that is killed resets its connection.
      for (const socket of [near, far]) socket.on('error', () => {});
      far.pipe(near);
      near.on('data', (data) => {
        const count = held.push({ dueAt: performance.now() + roundTripMs, data, to: far });
        if (count === 1) setImmediate(passOn);
      });
    });
    await once(relay.listen(0, '127.0.0.1'), 'listening');
    return (relay.address() as AddressInfo).port;
  },
};
export type DistanceApi = typeof api;
serve(api);
