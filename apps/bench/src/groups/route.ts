import assert from 'node:assert/strict';
import type { Guard } from '../contenders/guards.js';
import { Child } from '../harness/child.js';
import { RedisServer } from '../harness/redis-server.js';
import { figure, type Group, type Row } from '../harness/report.js';
import { interleave } from '../harness/rounds.js';
import { median, pairedRatio } from '../harness/statistics.js';
import { requireWrk, wrk } from '../harness/wrk.js';
import type { DistanceApi } from '../workers/distance.js';
import type { WorkingServerApi } from '../workers/working-server.js';

const WORK_MS = 1;
const USERS = 10_000;
const GUARDS: Guard[] = ['nestjs-sluice', '@nestjs/throttler', 'none'];

const perSecond = (samples: number[]) => `${figure(median(samples))}/s`;

/** What an app's users feel: a Fastify route that does some work, with Redis across a network. */
export const route: Group = async function* ({ quick }) {
  requireWrk();
  for (const awayMs of [0.5, 2]) yield* withRedisAway(awayMs, quick);
};

async function* withRedisAway(awayMs: number, quick: boolean): AsyncIterable<Row> {
  const redis = await RedisServer.create();
  const relay = new Child<DistanceApi>('workers/distance');
  const setup = { limit: 1e9, redisPorts: [await relay.call('start', redis.port, awayMs)] };
  const servers = GUARDS.map(() => new Child<WorkingServerApi>('workers/working-server'));
  const urls = await Promise.all(
    servers.map((server, at) => server.call('start', GUARDS[at]!, setup, WORK_MS)),
  );
  const load = async (url: string, ms: number, connections: number) => {
    const { refused, perSecond } = await wrk(url, ms, { connections, users: USERS });
    assert.equal(refused, 0);
    return perSecond;
  };

  // At 900 requests a second, V8 takes seconds to optimise the path of a request.
  for (const url of urls.slice(0, 2)) await load(url, quick ? 1000 : 8000, 8);
  await load(urls[2]!, quick ? 1000 : 3000, 8);
  assert(Number(await redis.cli('dbsize')) > 100, 'The limiters should count each user in Redis');

  for (const connections of [1, 8, 64]) {
    const [ours, throttler, bare] = await interleave(urls, quick ? 3 : 7, (url) =>
      load(url, 680, connections),
    );
    yield {
      measure: `A route with ${WORK_MS} ms of work, Redis ${awayMs} ms away, ${connections} at once`,
      ours: perSecond(ours!),
      against: `@nestjs/throttler ${perSecond(throttler!)}, no limiter ${perSecond(bare!)}`,
      result: [pairedRatio(ours!, throttler!), "× the throttler's speed"],
      target: { atLeast: 0.97 },
    };
  }
  await Promise.all([...servers, relay, redis].map((each) => each.stop()));
}
