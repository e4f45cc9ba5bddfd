import type { Meter, Observable, ObservableCallback } from '@opentelemetry/api';
import type { Measurement, RateLimiterEvent } from '../engine/report/events.js';
import type { RejectionReason } from '../engine/admission/lease.js';
import type { Policy } from '../engine/policy/policy.js';
import type { AppState } from '../nest/module/app-state.js';

const WAIT_BUCKETS = [0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 300];
const STORE_BUCKETS = [0.00025, 0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25];

/** Creates the instruments. `record` feeds them; `remove` stops the gauges. */
export function createInstruments(meter: Meter, state: AppState) {
  const counter = (name: string, unit: string, description: string) =>
    meter.createCounter(`sluice.${name}`, { unit, description });
  const seconds = (name: string, explicitBucketBoundaries: number[], description: string) =>
    meter.createHistogram(`sluice.${name}`, {
      unit: 's',
      description,
      advice: { explicitBucketBoundaries },
    });
  const stops: (() => void)[] = [];
  const observe = (instrument: Observable, callback: ObservableCallback) => {
    instrument.addCallback(callback);
    stops.push(() => instrument.removeCallback(callback));
  };
  const byPolicy = (instrument: Observable, read: (policy: Policy) => number) =>
    observe(instrument, (result) => {
      // Read at each scrape, as a lazily loaded module may have added a policy.
      for (const policy of state.registry.policies) {
        result.observe(read(policy), { policy: policy.name });
      }
    });
  const level = (name: string, description: string) =>
    meter.createObservableUpDownCounter(`sluice.${name}`, { unit: '{request}', description });
  const gauge = (name: string, description: string) =>
    meter.createObservableGauge(`sluice.${name}`, { description });

  const requests = counter('requests', '{request}', 'Requests that asked for a lease.');
  const leaseDuration = seconds(
    'request_lease.duration',
    WAIT_BUCKETS,
    'How long concurrency permits were held.',
  );
  const timeInQueue = seconds('request.time_in_queue', WAIT_BUCKETS, 'How long requests waited.');
  const storeDuration = seconds(
    'store.duration',
    STORE_BUCKETS,
    'How long a shared store took to answer.',
  );
  const storeErrors = counter(
    'store.errors',
    '{error}',
    'Calls and probes that a shared store failed.',
  );
  const evictions = counter(
    'store.evictions',
    '{key}',
    'Live counts that a full memory store forgot.',
  );

  // Read from the statistics, a level is right even if metrics start after the first request.
  byPolicy(
    level('active_request_leases', 'Leases that hold concurrency permits.'),
    ({ statistics }) => statistics.held,
  );
  byPolicy(
    level('queued_requests', 'Requests that are waiting.'),
    ({ statistics }) => statistics.queued,
  );
  byPolicy(gauge('overrides', 'Overrides that are in force.'), ({ name }) =>
    state.overrides.countOf(name),
  );
  observe(gauge('store.up', '1 while the store works, and 0 in an outage.'), async (result) =>
    result.observe(Number(await state.isStoreUp())),
  );

  // Prometheus's `increase` needs a sample from before the first rejection, or an alert misses that one.
  for (const policy of state.registry.policies) {
    for (const result of resultsOf(policy)) requests.add(0, { policy: policy.name, result });
  }
  storeErrors.add(0);
  evictions.add(0);

  function record(event: RateLimiterEvent | Measurement): void {
    switch (event.type) {
      case 'acquired':
        return requests.add(1, { policy: event.policy, result: 'acquired' });
      case 'rejected':
        return requests.add(1, {
          policy: event.policy,
          result: event.shadow ? `shadow.${event.reason}` : event.reason,
        });
      case 'released':
        return leaseDuration.record(event.heldMs / 1000, { policy: event.policy });
      case 'dequeued':
        return timeInQueue.record(event.waitedMs / 1000, {
          policy: event.policy,
          result: event.result,
        });
      case 'storeAnswered':
        return storeDuration.record(event.durationMs / 1000);
      case 'storeFailed':
        return storeErrors.add(1);
      case 'evicted':
        return evictions.add(event.keys);
    }
  }

  return { record, remove: () => stops.forEach((stop) => stop()) };
}

/** The results that a policy's options allow. All 15 for each policy would soon pass the SDK's 2,000 series. */
function resultsOf({ queue, limits, onStoreFailure, shadow }: Policy): string[] {
  const reasons: RejectionReason[] = ['limit', 'blocked', 'tooCostly'];
  if (queue || typeof limits === 'function' || limits.isPaced) reasons.push('queueFull');
  if (queue) reasons.push('queueTimeout');
  if (onStoreFailure === 'reject') reasons.push('storeDown');
  const inShadow = shadow === false ? [] : reasons.map((reason) => `shadow.${reason}`);
  return ['acquired', ...reasons, ...inShadow];
}
