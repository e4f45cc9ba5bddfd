import { availableParallelism, cpus, totalmem } from 'node:os';
import { redisVersion } from './redis-server.js';

export type Target = { atLeast: number } | { atMost: number };

export interface Row {
  measure: string;
  ours: string;
  against?: string;
  /** The figure that the target is about, and what follows it in print. */
  result?: [value: number, unit: string];
  target?: Target;
}

/** Measures related things, and yields each row as soon as it is known. */
export type Group = (options: { quick: boolean }) => AsyncIterable<Row>;

export function figure(value: number): string {
  const digits = value >= 100 ? { maximumFractionDigits: 0 } : { maximumSignificantDigits: 3 };
  return value.toLocaleString('en-US', digits);
}

export function cellsOf({ measure, ours, against = '', result, target }: Row): string[] {
  if (!result) return [measure, ours, against, '', '', ''];
  const [value, unit] = result;
  const cells = [measure, ours, against, figure(value) + unit];
  if (!target) return [...cells, '', ''];
  const [bound, isMet] =
    'atLeast' in target
      ? [`≥ ${target.atLeast}`, value >= target.atLeast]
      : [`≤ ${target.atMost}`, value <= target.atMost];
  return [...cells, bound, isMet ? 'met' : '**missed**'];
}

export function table(rows: Row[]): string {
  const head = ['Measure', 'nestjs-sluice', 'Against', 'Result', 'Target', 'Verdict'];
  const lines = [head, head.map(() => '---'), ...rows.map(cellsOf)];
  return lines.map((cells) => `| ${cells.join(' | ')} |`).join('\n');
}

export function hardware(): string {
  return [
    `${availableParallelism()} cores (${cpus()[0]?.model}, ${process.arch})`,
    `${Math.round(totalmem() / 2 ** 30)} GiB`,
    process.platform,
    `Node ${process.versions.node}`,
    redisVersion ? `Redis ${redisVersion} on loopback` : 'no Redis',
  ].join(', ');
}

/** Goes to stderr, so that stdout holds only the results. */
export function progress(text: string): void {
  console.error(`[${process.uptime().toFixed(0)} s] ${text}`);
}
