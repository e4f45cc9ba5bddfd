import { performance } from 'node:perf_hooks';
import { compileLimits, SCALE, toDefinitions } from '../../limits/compile-limits.js';
import type { Limits } from '../../limits/factories.js';
import { parseDuration, type Duration } from '../../options/duration.js';
import { expected, readFields, readFunction, within } from '../../options/setting.js';
import { systemClock } from '../clock.js';
import { HOST, WORK_TIMER, type Context, type PolicyContext } from './context.js';
import { LatencyController, SAMPLE_MS } from './latency-controller.js';
import { andThen, type MaybePromise } from '../maybe-promise.js';

/** A `limits` function with this member can be checked at start-up. */
export const CHECK = Symbol.for('nestjs-sluice:check');

const DEFAULT_FLOOR = 0.01;
const TARGET_LOAD = 0.86;
/** Load this near the target changes nothing, so noise doesn't move the limit. */
const TOLERANCE = 0.04;
/** Each sample closes half the gap to the target, which settles without overshoot. */
const GAIN = 0.5;
const MAX_GROWTH = 1.1;
const SATURATED = 0.98;

/** How `adaptive` scales. */
export interface AdaptiveOptions {
  /** The fraction of each count that is always left: above 0, up to 1. Default 0.01. */
  floor?: number | string;
  /** Load from 0 to 1. Default: the event loop's utilisation. */
  signal?: () => MaybePromise<number>;
  /** Also scale down while admitted work takes longer than this, on average. */
  latency?: Duration;
}

/**
 * A `limits` function that scales the counts down while load is high or work is slow, and back
 * afterwards. The scaled counts apply to this process's calls, and the full ones to the fleet's.
 */
export function adaptive<C extends Context = Context>(
  limits: Limits | ((context: C) => MaybePromise<Limits>),
  options: AdaptiveOptions = {},
): (context: C) => MaybePromise<Limits> {
  let controllers: ReturnType<typeof controllersFor> | undefined;
  const control = () => (controllers ??= within('adaptive', () => controllersFor(options)));

  const scaledLimits = (context: C & Pick<PolicyContext, typeof HOST | typeof WORK_TIMER>) => {
    const { clock, place } = context[HOST] ?? { clock: systemClock, place: 'adaptive' };
    const scaleAll = (full: unknown, scale: number) =>
      within(place, () => toDefinitions(full)).map((limit) => ({
        ...limit,
        [SCALE]: scale,
      })) as unknown as Limits;
    const { load, latency } = control();
    context[WORK_TIMER] = latency;
    const byLatency = latency?.scaleAt(clock.now()) ?? 1;
    return andThen(load.scaleAt(clock.now(), place), (byLoad) =>
      andThen(typeof limits === 'function' ? limits(context) : limits, (full) =>
        scaleAll(full, Math.min(byLoad, byLatency)),
      ),
    );
  };
  return Object.assign(scaledLimits, {
    [CHECK](policy: string) {
      control();
      if (typeof limits !== 'function') compileLimits(limits, policy);
    },
  });
}

const READERS = { floor: readFloor, signal: readFunction<() => unknown>, latency: parseDuration };

function controllersFor(options: unknown) {
  const { floor = DEFAULT_FLOOR, signal = eventLoopLoad(), latency } = readFields(options, READERS);
  return {
    load: new LoadController(floor, signal),
    latency: latency === undefined ? undefined : new LatencyController(latency, floor),
  };
}

/** Steers the scale toward the one at which load meets its target. Requests drive it, not a timer. */
class LoadController {
  private scale = 1;
  private saturatedSamples = 0;
  private sampledAt: number | undefined;

  constructor(
    private readonly floor: number,
    private readonly signal: () => unknown,
  ) {}

  scaleAt(now: number, place: string): MaybePromise<number> {
    const samples = Math.abs(now - (this.sampledAt ?? now - SAMPLE_MS)) / SAMPLE_MS;
    if (samples < 1) return this.scale;
    this.sampledAt = now;
    return andThen(this.signal(), (load) => within(place, () => this.steer(load, samples)));
  }

  private steer(load: unknown, samples: number): number {
    if (typeof load !== 'number' || !(load >= 0)) {
      throw expected("a load from 0 to 1 from adaptive's signal", load);
    }
    this.saturatedSamples = load >= SATURATED ? this.saturatedSamples + 1 : 0;
    if (Math.abs(load - TARGET_LOAD) <= TOLERANCE) return this.scale;
    const correction = TARGET_LOAD / Math.min(1, load);
    // Full load hides how much too high the scale is, so cuts deepen for as long as it lasts.
    const gain = GAIN * Math.max(1, this.saturatedSamples ** 2);
    const step = Math.min(MAX_GROWTH, correction ** gain) ** samples;
    // Samples are far apart when traffic is thin. Growth then stops at the target.
    const factor = correction > 1 ? Math.min(step, correction) : Math.max(step, 0.5);
    this.scale = Math.min(1, Math.max(this.floor, this.scale * factor));
    return this.scale;
  }
}

function readFloor(value: unknown): number {
  const floor = typeof value === 'string' ? Number(value) : value;
  if (typeof floor === 'number' && floor > 0 && floor <= 1) return floor;
  throw expected('a fraction above 0 and up to 1, such as 0.2', value);
}

function eventLoopLoad(): () => number {
  let previous = performance.eventLoopUtilization();
  return () => {
    const current = performance.eventLoopUtilization();
    const { utilization } = performance.eventLoopUtilization(current, previous);
    previous = current;
    return Math.max(0, utilization || 0);
  };
}
