// Words that the server and the page both use. Both compile this file, so it imports only `views.ts`.

import type { OverrideView } from './views.js';

const UNITS = [
  ['d', 86_400],
  ['h', 3600],
  ['min', 60],
  ['s', 1],
] as const;

export function number(value: number): string {
  return value.toLocaleString('en');
}

export function plural(count: number, one: string, many = `${one}s`): string {
  return `${number(count)} ${count === 1 ? one : many}`;
}

/** In its two largest units, such as "1 h 5 min". */
export function duration(ms: number): string {
  let seconds = Math.max(1, Math.ceil(ms / 1000));
  const first = UNITS.findIndex(([, size]) => seconds >= size);
  const parts = UNITS.slice(first, first + 2).map(([unit, size]) => {
    const amount = Math.floor(seconds / size);
    seconds -= amount * size;
    return amount > 0 ? `${amount} ${unit}` : '';
  });
  return parts.join(' ').trim();
}

/** What an override does, such as "search: 500, other limits × 2". */
export function effectOf({
  counts = {},
  scale,
  shadow,
}: Pick<OverrideView, 'counts' | 'scale' | 'shadow'>): string {
  const parts = Object.entries(counts).map(([name, count]) => `${name}: ${number(count)}`);
  if (scale !== undefined) {
    parts.push(
      `${parts.length > 0 ? 'other' : 'all'} limits × ${scale.toLocaleString('en', { maximumFractionDigits: 9 })}`,
    );
  }
  if (shadow !== undefined) parts.push(shadow ? 'in shadow' : 'enforced');
  return parts.join(', ');
}
