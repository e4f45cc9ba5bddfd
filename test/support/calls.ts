/** How many of so many calls, made at once, pass. */
export async function passes(limiter, times, key = 'client', options = undefined) {
  const leases = await Promise.all(
    Array.from({ length: times }, () => limiter.tryAcquire(key, options)),
  );
  return leases.filter((lease) => lease.acquired).length;
}

/** Follows a call that may wait. `state` is `waiting`, `acquired`, or why it failed. */
export function watch(promise) {
  const call = { state: 'waiting' };
  call.done = promise.then(
    (lease) => Object.assign(call, { state: 'acquired', lease }),
    (error) =>
      Object.assign(call, { state: error.lease?.reason ?? error.name, lease: error.lease, error }),
  );
  return call;
}

export function states(calls) {
  return calls.map(({ state }) => state).join(' ');
}
