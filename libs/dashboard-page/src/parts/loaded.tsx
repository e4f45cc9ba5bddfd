import type { ComponentChildren } from 'preact';
import type { Live } from '../server.js';

/** Shows the latest answer, and above it why there is no newer one. */
export function Loaded<T>({
  live,
  children,
}: {
  live: Live<T>;
  children: (data: T) => ComponentChildren;
}) {
  const { data, error } = live;
  return (
    <>
      {error && (
        <p class="banner bad" role="alert">
          {error} {data && 'What you see is not up to date.'}
        </p>
      )}
      {data ? children(data) : !error && <p class="empty">Loading…</p>}
    </>
  );
}
