// An app in a process of its own, on the built package. A test drives it by messages.
import 'reflect-metadata';
import { NestFactory } from '@nestjs/core';
import { RateLimiterModule, RateLimiterService } from 'nestjs-sluice';
import { RedisStore } from 'nestjs-sluice/redis';

const { store, client, policies, clockSkewMs } = JSON.parse(process.argv[2]);

if (clockSkewMs) {
  const { now } = Date;
  Date.now = () => now() + clockSkewMs;
}
if (client) {
  const { Redis, Cluster } = await import(client.package);
  store.client = client.nodes
    ? new Cluster(client.nodes, { lazyConnect: true })
    : new Redis({ ...client.options, lazyConnect: true });
}

const limiting = RateLimiterModule.forRoot({ store: new RedisStore(store), policies });
const app = await NestFactory.createApplicationContext(limiting, { logger: false });
const service = app.get(RateLimiterService);

const commands = {
  /** How many of so many parallel calls pass. Their leases are never released. */
  async take(policy, times) {
    const calls = Array.from({ length: times }, () => service.policy(policy).tryAcquire('key'));
    return (await Promise.all(calls)).filter((lease) => lease.acquired).length;
  },

  /** For each of so many parallel calls, the time at which it starts. */
  pace(policy, times) {
    const start = () => service.policy(policy).run('key', Date.now);
    return Promise.all(Array.from({ length: times }, start));
  },

  close: () => app.close(),
};

process.on('message', async ([command, ...args]) => {
  process.send({ result: await commands[command](...args) });
});
process.send({});
