import { randomUUID } from 'node:crypto';
import { once } from 'node:events';
import { connect, createServer } from 'node:net';
import { setImmediate, setTimeout } from 'node:timers/promises';
import { RedisStore } from 'nestjs-sluice/redis';
import { startApp, startContext } from '../support/app.js';
import { RedisServer } from '../support/redis-server.js';
import { until } from '../support/until.js';

/** For tests that wait for the deadline: long enough that a busy machine doesn't miss it. */
export const SHORT_TIMEOUT = '1s';

const cleanUps = [];
afterEach(async () => {
  for (const cleanUp of cleanUps.splice(0).reverse()) await cleanUp();
});

export function afterTest(cleanUp) {
  cleanUps.push(cleanUp);
}

/** Stops a server, a Cluster or a Sentinel group when the test ends. */
export async function forThisTest(starting) {
  const servers = await starting;
  afterTest(() => servers.stop());
  return servers;
}

export function startRedis(config) {
  return forThisTest(RedisServer.start(config));
}

/** An app's own ioredis client, which the test disconnects. */
export function ownClient(client) {
  client.on('error', () => {});
  afterTest(() => client.disconnect());
  return client;
}

export function freshPrefix() {
  return `${randomUUID()}:`;
}

/** A store whose deadline no busy machine will miss, unless `options` sets another. */
export function patientStore(options) {
  return new RedisStore({ timeout: '20s', ...options });
}

/** An application context on a store, with what it has logged and emitted about that store. */
export function startOn(store, policies, setup) {
  return watch(startContext({ store, policies }, setup));
}

/** The same with an HTTP server. */
export function serveOn(store, policies, setup) {
  return watch(startApp({ store, policies }, setup));
}

async function watch(starting) {
  const context = await starting;
  const events = [];
  context.service.events.subscribe((event) => event.type.startsWith('store') && events.push(event));
  // Nest has one logger for a process: the app that started last gets every app's lines.
  const storeLog = () => context.logs.filter((line) => line.includes('The store is'));
  return {
    ...context,
    events,
    storeLog,
    limiter: (name = 'test') => context.service.policy(name),
    recovered: () => until(() => events.at(-1)?.type === 'storeUp'),
  };
}

/** Whether each of so many calls, made one after another, passes. */
export async function passes(limiter, times, key = 'key') {
  const results = [];
  for (let n = 0; n < times; n++) results.push((await limiter.tryAcquire(key)).acquired);
  return results;
}

export async function remaining(limiter, key = 'key') {
  return (await limiter.peek(key)).remaining;
}

/** Whether a promise settles before the event loop turns, and so without waiting for anything. */
export function isImmediate(promise) {
  return Promise.race([promise.then(() => true), setImmediate(false)]);
}

export async function keysOf(server, ...flags) {
  const keys = (await server.cli(...flags, 'keys', '*')).split('\n');
  return keys.filter((key) => key && !key.includes('probe')).sort();
}

export async function scriptCalls(server) {
  const stats = await server.cli('info', 'commandstats');
  const counts = [...stats.matchAll(/cmdstat_eval(?:sha)?:calls=(\d+)/g)];
  return counts.reduce((sum, [, calls]) => sum + Number(calls), 0);
}

/** Makes a call every few milliseconds until stopped, without waiting for answers. */
export function traffic(call, everyMs = 5) {
  const answers = [];
  let isRunning = true;
  const running = (async () => {
    while (isRunning) {
      answers.push(call(answers.length));
      await setTimeout(everyMs);
    }
  })();
  const stop = async () => {
    isRunning = false;
    await running;
    return Promise.all(answers);
  };
  afterTest(stop);
  return {
    stop,
    /** Waits for so many more calls to be answered. */
    async more(calls) {
      const target = answers.length + calls;
      await until(() => answers.length >= target);
      await Promise.all(answers);
    },
  };
}

/** A TCP relay in front of a server, which can fail as a network does. */
export async function startRelay(server) {
  const links = new Set();
  let losesReply = false;
  const relay = createServer((near) => {
    const far = connect(server.port, '127.0.0.1');
    const cut = () => (near.destroy(), far.destroy(), links.delete(link));
    const link = { cut, isSilent: false };
    links.add(link);
    for (const socket of [near, far]) socket.on('error', cut).on('close', cut);
    near.on('data', (data) => link.isSilent || far.write(data));
    far.on('data', (data) => {
      if (losesReply) cut();
      else near.write(data);
      losesReply = false;
    });
  }).listen(0, '127.0.0.1');
  await once(relay, 'listening');
  afterTest(() => {
    relay.close();
    for (const link of links) link.cut();
  });
  return {
    url: `redis://127.0.0.1:${relay.address().port}`,
    /** Cuts the connection in place of passing on the next reply. */
    loseNextReply: () => (losesReply = true),
    /** The open connections carry nothing more, but stay open. New ones work. */
    silence: () => links.forEach((link) => (link.isSilent = true)),
  };
}
