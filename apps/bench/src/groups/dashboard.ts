import type { Platform } from '../contenders/nest-app.js';
import { figure, type Group, type Row } from '../harness/report.js';
import { interleave } from '../harness/rounds.js';
import { median, pairedRatio } from '../harness/statistics.js';
import { timeDecisions } from '../harness/time-decisions.js';
import { requireWrk } from '../harness/wrk.js';
import { OPEN, Server } from './http.js';

const LOAD = { limit: 1e9, algorithm: 'fixedWindow', byUser: true } as const;

const CALLERS = [
  ['other keys', { keys: 10_000, firstOverridden: 10_000 }],
  ['one of their keys', { keys: 1 }],
  ['all their keys', { keys: 10_000 }],
] as const;

/** A decision in memory, which is the quickest, among overrides. */
export const overrides: Group = async function* ({ quick }) {
  for (const [label, callers] of CALLERS) {
    const [none, one, many] = await timeDecisions(
      [0, 1, 10_000].map((overrides) => ({
        name: 'nestjs-sluice',
        ...LOAD,
        ...callers,
        overrides,
      })),
      quick,
    );
    yield {
      measure: `10,000 overrides, calls from ${label}`,
      ours: `${figure(median(many!))} ns`,
      against: `none ${figure(median(none!))} ns, one ${figure(median(one!))} ns`,
      result: [pairedRatio(many!, none!), '× the time with none'],
    };
  }
};

/** What counting adds to a route. A route's own noise is larger than that, so it is timed in the guard too. */
export const dashboard: Group = async function* ({ quick }) {
  requireWrk();
  const added = new Map<string, number>();
  for (const [label, keys] of [
    ['one address', 1],
    ['a flood of addresses', 100_000],
  ] as const) {
    const [without, within] = await timeDecisions(
      [false, true].map((hasDashboard) => ({
        name: 'nestjs-sluice guard',
        limit: 1e9,
        keys,
        hasDashboard,
      })),
      quick,
    );
    added.set(label, median(within!.map((ns, round) => ns - without![round]!)));
  }
  for (const platform of ['Fastify', 'Express'] as const) yield* onRoute(platform, added, quick);
};

async function* onRoute(
  platform: Platform,
  added: Map<string, number>,
  quick: boolean,
): AsyncIterable<Row> {
  const plain = new Server('without', 'nestjs-sluice');
  const control = new Server('control', 'nestjs-sluice');
  const counted = new Server('with', 'nestjs-sluice', { ...OPEN, hasDashboard: true });
  const servers = [plain, control, counted];
  await Promise.all(servers.map((server) => server.start(platform)));
  for (const server of servers) await server.warmUp(quick ? 5000 : 20_000);
  await interleave(servers, quick ? 3 : 25, (server) => server.round(280));
  for (const server of servers) await server.checkAndStop();

  const routeNs = 1000 * median(plain.cpuPerRequest);
  for (const [label, ns] of added) {
    yield {
      measure: `Dashboard, time in the guard for ${label}, against a route on ${platform}`,
      ours: `${figure(ns)} ns more`,
      against: `${figure(routeNs)} ns CPU`,
      result: [(100 * ns) / routeNs, '%'],
      target: { atMost: 1.5 },
    };
  }
  yield {
    measure: `Dashboard, a whole ${platform} route`,
    ours: counted.toString(),
    against: `without ${plain.toString()}`,
    result: [
      pairedRatio(counted.perSecond, plain.perSecond),
      `× (control ${figure(pairedRatio(control.perSecond, plain.perSecond))}×)`,
    ],
  };
}
