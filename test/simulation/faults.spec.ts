import { describeWithRedis } from '../support/redis-server.js';
import { playWithFaults } from './faults/driver.js';
import { scenarioWithFaults } from './faults/scenario.js';

// The simulation's scenarios, while links, Redis and apps fail. No model predicts the answers here.
// `faults/books.ts` notes what the callers did, and checks four things against that: nobody is
// charged more than they used or blocked without cause, admissions stay between the documented
// bounds, every call ends by its deadline, and nothing stays held.
//
// FUZZ and SEED work as in simulation.spec.ts. Faults run on real time, so a seed may play out in
// more than one way.
const { FUZZ = 1, SEED } = process.env;

const BATCH_SIZE = 60;
/** A run mostly waits for deadlines and probes, so several go side by side. */
const AT_ONCE = 6;

const batches = SEED
  ? [[Number(SEED), Number(SEED)]]
  : Array.from({ length: Number(FUZZ) }, (_, n) => [n * BATCH_SIZE + 1, (n + 1) * BATCH_SIZE]);

describeWithRedis('a fleet on a Redis that fails', () => {
  it.each(batches)(
    'harms no caller on seeds %i to %i',
    async (first, last) => {
      const failures = [];
      const seen = new Set();
      let next = first;
      const playOn = async () => {
        for (let seed = next++; seed <= last; seed = next++) {
          const scenario = scenarioWithFaults(seed);
          const { violations, story, events } = await playWithFaults(scenario);
          for (const type of events) seen.add(type);
          if (violations.length === 0) continue;
          const setting = JSON.stringify({ ...scenario, steps: undefined });
          failures.push(`Seed ${seed}: ${violations.join('; ')}`, setting, ...story);
        }
      };
      await Promise.all(Array.from({ length: AT_ONCE }, playOn));
      if (failures.length > 0) throw new Error(failures.join('\n'));
      if (!SEED) expect([...seen]).toEqual(expect.arrayContaining(['storeUp', 'storeReset']));
    },
    600_000,
  );
});
