import type { ComponentChildren } from 'preact';
import { useLayoutEffect } from 'preact/hooks';
import { restore } from '../bookmark.js';
import type { Live } from '../server.js';

/** Shows a page's latest answer, and above it why there is no newer one. */
export function Loaded<T>({
  live,
  children,
}: {
  live: Live<T>;
  children: (data: T) => ComponentChildren;
}) {
  const { data, error } = live;
  const hasData = data !== undefined;
  useLayoutEffect(() => void (hasData && restore()), [hasData]);
  // A refresh that reorders a list moves its elements, and the browser blurs an element that is moved.
  const focused = document.activeElement as HTMLElement | null;
  useLayoutEffect(() => {
    if (document.activeElement === document.body) focused?.focus({ preventScroll: true });
  });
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
