import { randomUUID } from 'node:crypto';
import { setImmediate, setTimeout } from 'node:timers/promises';
import { RedisStore } from 'nestjs-sluice/redis';
import { ManualClock } from 'nestjs-sluice/testing';
import { startApp, startContext } from './app.js';
import { RedisServer } from './redis-server.js';
import { until } from './until.js';
import { Relay } from './relay.js';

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
  return keys.filter((key) => key && !/:(marker|reply:.*)$/.test(key)).sort();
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

export function startRelay(server) {
  return forThisTest(Relay.start(server));
}

/**
 * Apps on one server and one manual clock. `outage` runs some steps while the server refuses all
 * scripts, which no app has to wait to notice, and then waits for every app to recover.
 */
export async function startFleet(count, policy, { config, ...options } = {}) {
  const server = await startRedis(config);
  const clock = new ManualClock('2027-03-01T12:00:00Z');
  const start = () =>
    watch(
      startContext({
        store: patientStore({ url: server.url, clock, leaseTtl: '10 years' }),
        policies: { test: policy },
        ...options,
      }),
    );
  const apps = [];
  while (apps.length < count) apps.push(await start());
  const notice = () => Promise.allSettled(apps.map((app) => app.limiter().peek('unused')));
  const recover = () => Promise.all(apps.map((app) => app.recovered()));
  return {
    server,
    clock,
    apps,
    limiters: apps.map((app) => app.limiter()),
    /** The limiter of a new app, which remembers nothing. */
    stranger: async () => (await start()).limiter(),
    async outage(steps) {
      await server.cli('acl', 'setuser', 'default', '-@scripting');
      await notice();
      const result = await steps();
      await server.cli('acl', 'setuser', 'default', '+@all');
      await recover();
      return result;
    },
    /** Likewise, but the server comes back empty, unless its config keeps its data. */
    async restart(steps) {
      await server.cli('acl', 'setuser', 'default', '-@scripting');
      await notice();
      await server.kill();
      await steps?.();
      await server.restart();
      await recover();
    },
  };
}

/** How many calls pass, made one after another until one doesn't. */
export async function exhaust(limiter, key = 'key', options = undefined) {
  let passed = 0;
  while (passed < 5000 && (await limiter.tryAcquire(key, options)).acquired) passed++;
  return passed;
}
