import type { Reporter } from '../../engine/report/reporter.js';
import { idOf, type Alerted, type Claim } from '../../engine/store.js';
import type { Correction } from './correction.js';
import type { SharedCounts } from './shared-counts.js';

/** Only the store can say who is first in the fleet, so in an outage each key's latest check waits for it. */
export class AlertChecks {
  private readonly waiting = new Map<string, Correction>();

  constructor(
    private readonly counts: SharedCounts,
    private readonly reporter: Reporter,
  ) {}

  check(claim: Claim): Promise<Alerted | undefined> | undefined {
    const { store, breaker, memory, clock } = this.counts;
    if (!store.alert) {
      return void this.reporter.advise('No onAlert can run, as the store has no "alert" method.');
    }
    // One that waits in vain never settles, and is collected with its correction.
    return new Promise((resolve) => {
      const make = () => store.alert!(claim);
      const onMade = (answer: Alerted) => {
        memory.mark(claim, answer);
        resolve(answer);
      };
      const check: Correction<Alerted> = { kind: 'alert', lapsesAt: Infinity, make, onMade };
      if (breaker.isOpen) return this.putOff(claim, check);
      if (this.counts.isBehind) this.counts.sendNow(claim);
      const askedAt = clock.now();
      void breaker.call(make, (error) => this.putOff(claim, check, { error, askedAt }), onMade);
    });
  }

  private putOff(claim: Claim, check: Correction, fault?: { error: unknown; askedAt: number }) {
    const { waiting, counts } = this;
    const id = idOf(claim);
    const earlier = waiting.get(id);
    // If it is on its way, its answer is still heard.
    if (earlier) counts.backlog.remove(claim, earlier);
    waiting.set(id, check);
    check.onEnd = () => void waiting.delete(id);
    counts.backlog.add(claim, check, fault);
  }
}
