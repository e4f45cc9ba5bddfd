import type { StatusView } from '../server.js';
import { plural } from '../words.js';

const NAMES = {
  memory: 'Memory store',
  redis: 'Redis',
  custom: 'Custom store',
  off: 'Limiting is off',
};

export function StoreState({ status, isStale }: { status: StatusView; isStale: boolean }) {
  const { store, isStoreUp, processes, operator, readOnly } = status;
  const isShared = store === 'redis' || store === 'custom';
  const state = isShared ? `${NAMES[store]} is ${isStoreUp ? 'up' : 'down'}` : NAMES[store];
  return (
    <p class="state">
      <span class={isStoreUp && !isStale && store !== 'off' ? 'dot' : 'dot bad'} />
      {isStale ? 'Not up to date' : state}
      {store === 'redis' &&
        isStoreUp &&
        !isStale &&
        ` · ${plural(processes, 'process', 'processes')}`}
      {' · '}
      <bdi>{operator}</bdi>
      {readOnly && ' (read-only)'}
    </p>
  );
}

export function StoreBanner({ status }: { status: StatusView }) {
  const { store, isStoreUp, evictionPolicy } = status;
  if (!isStoreUp) {
    return (
      <p class="banner bad" role="alert">
        <strong>The store is down.</strong> Each process limits calls on its own, unless a policy is
        set to allow or reject them all. You see this process's traffic, and the others' as it was
        before the outage. A change reaches them when the store is back.
      </p>
    );
  }
  if (store === 'off') return <p class="banner">Limiting is turned off, so nothing is counted.</p>;
  if (evictionPolicy) {
    return (
      <p class="banner">
        Redis's maxmemory-policy is {evictionPolicy}. When Redis is full it drops keys, which resets
        quotas and lifts bans. With noeviction it keeps them.
      </p>
    );
  }
  if (store !== 'custom') return null;
  return (
    <p class="banner">
      With a custom store, traffic, overrides and the log are this process's alone.
    </p>
  );
}
