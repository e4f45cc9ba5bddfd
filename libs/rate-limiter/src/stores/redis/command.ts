// Writes a batch as a script's arguments. Every batch has the JSON that `lua/general-script.ts` reads. A plain
// batch also has the visits and numbers that `lua/plain-script.ts` reads, and its JSON is only the fallback.
import { systemClock, type Clock } from '../../engine/clock.js';
import type { Claim } from '../../engine/store.js';
import { isOwnCount, type Limit } from '../../limits/limit.js';
import type { Batch } from './batch.js';
import { ledgerSuffix } from './key-names.js';
import { argumentsOf } from './lua/plain-script.js';
import { PRIORITY_ZERO } from './lua/queue-positions.js';
import { haveSameTerms, type Operand } from './operation.js';
import { generalScript, plainScriptFor, shapeOf, type Script } from './scripts.js';

/** In thousandths, a larger priority would not fit a record. Between processes it counts as this. */
const MAX_PRIORITY = 4e12;

export type Argument = string | number;

const encodedLimits = new WeakMap<readonly Limit[], string>();

/** The script for a batch, and all of its ARGV. */
export function commandOf(
  batch: Batch,
  serial: string,
  { clock, leaseTtlMs }: { clock: Clock; leaseTtlMs: number },
): { script: Script; args: Argument[] } {
  const args = [serial, timeArgument(clock), generalInput(batch, clock, leaseTtlMs)];
  const script = batch.isPlain && addPlainInput(batch, args);
  return { script: script || generalScript, args };
}

/** Scripts read Redis's own clock, unless a test has given the store another. */
export function timeArgument(clock: Clock): Argument {
  return clock === systemClock ? '' : clock.now();
}

/** A claim's queue position, as `lua/queue-positions.ts` takes it. */
export function positionOf({ place }: Claim): [string, number, number] | false {
  if (!place) return false;
  const priority = Math.max(-MAX_PRIORITY, Math.min(MAX_PRIORITY, place.priority));
  const stored = PRIORITY_ZERO + Math.round(priority * 1000);
  return [`wait:${place.process}`, place.waitedMs ?? -1, stored];
}

/** Adds a plain script's arguments to `args`, and gives that script. Does neither if there is none to be had. */
function addPlainInput({ operations, keyIndexes }: Batch, args: Argument[]): Script | undefined {
  const allLimits: (readonly Limit[])[] = [];
  for (const { operands } of operations) {
    for (const { claim } of operands) {
      if (!allLimits.includes(claim!.limits)) allLimits.push(claim!.limits);
    }
  }
  const script = plainScriptFor(allLimits);
  if (!script) return undefined;

  const visitsAt = args.push('') - 1;
  const written: { claim: Claim; shape: number; from: number }[] = [];
  const visits: number[] = [];
  /**
   * A call's first visit says in `repeats` how many may be granted. Its later visits pass 0 and inherit what
   * is left of that, so one refusal stops every charge. A check only finds out whether its claim fits.
   */
  const visit = ({ key, claim }: Operand, repeats: number, isCheck: boolean) => {
    const { limits, amounts } = claim!;
    let same = written.find((it) => it.claim.limits === limits && it.claim.amounts === amounts);
    if (!same) {
      same = {
        claim: claim!,
        shape: script.shapes.indexOf(shapeOf(limits)),
        from: args.length + 1,
      };
      written.push(same);
      limits.forEach((limit, at) => args.push(...argumentsOf(limit, amounts[at]!)));
    }
    // `from`, where the claim's limits start in ARGV, takes two bytes, as only ASCII is sent unchanged.
    const { shape, from } = same;
    visits.push(shape, keyIndexes.get(key)!, from >> 7, from & 127, repeats, Number(isCheck));
  };
  // A call is charged whole or not at all. So a call with the claims A and B is: check B, decide A, decide B.
  for (const { operands, repeats } of operations) {
    const { length } = operands;
    for (let at = 1; at < 2 * length; at++) {
      visit(operands[at % length]!, at === 1 ? repeats : 0, at < length);
    }
  }
  args[visitsAt] = String.fromCharCode(...visits);
  return script;
}

function generalInput({ operations, keyIndexes }: Batch, clock: Clock, leaseTtlMs: number): string {
  const terms: Claim[] = [];
  /** Counted from 1, as in Lua. */
  const indexOfTerms = (claim: Claim) =>
    terms.findIndex((each) => haveSameTerms(each, claim)) + 1 || terms.push(claim);
  let text = '';
  for (const { name, operands, repeats } of operations) {
    text += `,"${name}",${repeats},${operands.length}`;
    for (const { key, claim, holder, detail = holder } of operands) {
      const given: unknown = typeof detail === 'function' ? (detail as () => unknown)() : detail;
      const ofClaim = claim ? `${indexOfTerms(claim)},${encodeAmounts(claim, clock)}` : '0,0';
      text += `,${keyIndexes.get(key)},${ofClaim},${given === undefined ? 0 : JSON.stringify(given)}`;
    }
  }
  return `[${leaseTtlMs},[${terms.map((claim) => encodeTerms(claim, clock)).join()}]${text}]`;
}

function encodeAmounts({ amounts, calendars }: Claim, clock: Clock): Argument {
  if (!calendars && amounts.every((amount) => amount === amounts[0])) return amounts[0] ?? -1;
  const bounds = calendars?.map((calendar) => calendar?.around(clock.wallTime()) ?? false) ?? [];
  return JSON.stringify([...amounts.map((amount) => amount ?? -1), ...bounds]);
}

function encodeTerms(claim: Claim, clock: Clock): string {
  const { blockMs, shadow, maxDelayMs, pending, limits, place } = claim;
  let encoded = encodedLimits.get(limits);
  if (encoded === undefined) {
    encoded = limits.map((limit) => encodeLimit(limit, clock.now())).join('');
    if (!limits.some(({ rates }) => rates)) encodedLimits.set(limits, encoded);
  }
  const position = place ? JSON.stringify(positionOf(claim)) : false;
  return `[${blockMs},${shadow},${maxDelayMs},"${pending}",${position}${encoded}]`;
}

/** Redis has a clock of its own, so the ends of rates go as times from `now`. */
function encodeLimit(limit: Limit, now: number): string {
  const { algorithm, id, count, window, capacity, maxCharge, segments } = limit;
  const isShape = !limit.held && !isOwnCount(id);
  const rates = limit.rates?.flatMap(({ count, until }) => [count, until - now]).slice(0, -1);
  const usual = [algorithm, id, count, window, capacity, maxCharge, isShape, segments];
  const rare = [
    limit.months,
    limit.calendar,
    limit.stepped,
    ledgerSuffix(limit) ?? false,
    rates ?? false,
    limit.shortestPeriod || false,
  ];
  return `,${JSON.stringify(rare.some(Boolean) ? [...usual, ...rare] : usual)}`;
}
