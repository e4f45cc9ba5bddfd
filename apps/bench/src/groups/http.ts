import assert from 'node:assert/strict';
import type { Setup } from '../contenders/contender.js';
import type { Guard } from '../contenders/guards.js';
import type { Platform } from '../contenders/nest-app.js';
import { Child } from '../harness/child.js';
import { request } from '../harness/open-loop.js';
import { RedisServer } from '../harness/redis-server.js';
import { figure, type Group, type Row } from '../harness/report.js';
import { interleave } from '../harness/rounds.js';
import { median, pairedRatio } from '../harness/statistics.js';
import { requireWrk, wrk } from '../harness/wrk.js';
import type { TrivialServerApi } from '../workers/trivial-server.js';

export const OPEN = { limit: 1e9 };
const SPENT = { limit: 5 };
const PROXIED = [
  ['IPv4', '203.0.113.7', 0.68],
  ['IPv6', '2001:db8:85a3:8d3:1319:8a2e:370:7348', 0.67],
] as const;

/** One app under test, and what its rounds have measured. */
export class Server {
  readonly perSecond: number[] = [];
  readonly cpuPerRequest: number[] = [];
  private readonly child = new Child<TrivialServerApi>('workers/trivial-server');
  private url = '';
  private answered = 0;

  constructor(
    readonly label: string,
    private readonly guard: Guard,
    private readonly setup: Setup = OPEN,
  ) {}

  async start(platform: Platform): Promise<void> {
    this.url = await this.child.call('start', platform, this.guard, this.setup);
    for (let call = 0; call <= SPENT.limit; call++) {
      const { statusCode } = await request(this.url);
      assert.equal(statusCode, call < this.setup.limit ? 200 : 429, this.label);
    }
  }

  async warmUp(requests: number): Promise<void> {
    while (this.answered < requests) await this.load(480);
  }

  private async load(ms: number) {
    const load = await wrk(this.url, ms, { forwardedFor: this.setup.forwardedFor });
    assert.equal(load.refused, this.setup === SPENT ? load.requests : 0, this.label);
    this.answered += load.requests;
    return load;
  }

  async round(ms: number): Promise<void> {
    const before = await this.child.call('cpuMicroseconds');
    const { requests, perSecond } = await this.load(ms);
    this.cpuPerRequest.push(((await this.child.call('cpuMicroseconds')) - before) / requests);
    this.perSecond.push(perSecond);
  }

  /** A guard that admitted everything has to show that it was counting. */
  async checkAndStop(): Promise<void> {
    const { forwardedFor } = this.setup;
    const { headers } = await request(this.url, {
      headers: forwardedFor ? { 'x-forwarded-for': forwardedFor } : {},
    });
    if (this.guard === 'nestjs-sluice' && this.setup !== SPENT) {
      const remaining = Number(/;a=(\d+)/.exec(String(headers.ratelimit))?.[1]);
      assert(this.setup.limit - remaining >= this.answered, `${this.label} missed requests`);
    }
    await this.child.stop();
  }

  toString(): string {
    return `${figure(median(this.perSecond))}/s, ${figure(median(this.cpuPerRequest))} µs CPU`;
  }
}

/**
 * A trivial route under `wrk`, with the default algorithm and headers. No real route is this cheap,
 * so the targets only guard against regression: each is a tenth below the usual figure.
 */
export const http: Group = async function* ({ quick }) {
  requireWrk();
  const redis = await RedisServer.create();
  yield* compareOn('Fastify', 0.68, redis, quick);
  yield* compareOn('Express', 0.76, redis, quick);
  await redis.stop();
};

async function* compareOn(
  platform: Platform,
  shareOfBare: number,
  redis: RedisServer,
  quick: boolean,
): AsyncIterable<Row> {
  const bare = new Server('bare app', 'none');
  const ours = new Server('memory store', 'nestjs-sluice');
  const onRedis = new Server('Redis', 'nestjs-sluice', { ...OPEN, redisPorts: [redis.port] });
  const pairs: [measure: string, subject: Server, baseline: Server, atLeast?: number][] = [
    ['control: a second bare app', new Server('control', 'none'), bare],
    ['admitted', ours, bare, shareOfBare],
    ['admitted on Redis', onRedis, ours, 0.94],
  ];
  if (platform === 'Fastify') {
    for (const [version, forwardedFor, atLeast] of PROXIED) {
      const setup = { ...OPEN, forwardedFor };
      const servers = [
        new Server(version, 'nestjs-sluice', setup),
        new Server('bare app', 'none', setup),
      ] as const;
      pairs.push([`behind a trusted proxy, ${version}`, ...servers, atLeast]);
    }
    const throttler = new Server('@nestjs/throttler', '@nestjs/throttler', SPENT);
    pairs.push(['rejected', new Server('rejecting', 'nestjs-sluice', SPENT), throttler, 1.1]);
  }

  // wrk looks up every 100 ms to see if it should stop, so a round lasts 200 or 300 ms.
  const [rounds, roundMs, warmUpRequests] = quick ? [3, 180, 5000] : [15, 280, 20_000];
  const servers = [...new Set(pairs.flatMap(([, subject, baseline]) => [subject, baseline]))];
  await Promise.all(servers.map((server) => server.start(platform)));
  for (const server of servers) await server.warmUp(warmUpRequests);
  await interleave(servers, rounds, (server) => server.round(roundMs));
  for (const server of servers) await server.checkAndStop();

  for (const [measure, subject, baseline, atLeast] of pairs) {
    const byCpu = figure(pairedRatio(baseline.cpuPerRequest, subject.cpuPerRequest));
    yield {
      measure: `${platform} route, ${measure}`,
      ours: subject.toString(),
      against: `${baseline.label} ${baseline.toString()}`,
      result: [pairedRatio(subject.perSecond, baseline.perSecond), `× (${byCpu}× by CPU)`],
      target: atLeast ? { atLeast } : undefined,
    };
  }
}
