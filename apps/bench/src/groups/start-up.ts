import type { Guard } from '../contenders/guards.js';
import { Child } from '../harness/child.js';
import { figure, type Group } from '../harness/report.js';
import { interleave } from '../harness/rounds.js';
import { median, pairedRatio } from '../harness/statistics.js';
import type { StartUpApi } from '../workers/start-up.js';

const ROUTES = 500;
const GUARDS: Guard[] = ['nestjs-sluice', '@nestjs/throttler', 'none'];

const inMs = (samples: number[]) => `${figure(median(samples))} ms`;

/** What a cold start pays. Each sample is a new process, in which Nest is loaded already. */
export const startUp: Group = async function* ({ quick }) {
  const samples = await interleave(GUARDS, quick ? 3 : 21, (guard) =>
    new Child<StartUpApi>('workers/start-up').callOnce('start', guard, ROUTES),
  );
  const [ourImport, theirImport] = samples.map((each) => each.map(({ importMs }) => importMs));
  yield {
    measure: 'Import',
    ours: inMs(ourImport!),
    against: `@nestjs/throttler ${inMs(theirImport!)}`,
    result: [pairedRatio(ourImport!, theirImport!), '× the time'],
    target: { atMost: 4 },
  };

  const [ours, throttler, bare] = samples.map((each) => each.map(({ startMs }) => startMs));
  yield {
    measure: `Start-up after the import, Express with ${ROUTES} routes`,
    ours: inMs(ours!),
    against: `no limiter ${inMs(bare!)}, @nestjs/throttler ${inMs(throttler!)}`,
    result: [pairedRatio(ours!, bare!), '× the time with no limiter'],
    target: { atMost: 1.15 },
  };
};
