import type { Clock } from '../clock.js';
import { Channel, type Measurement, type RateLimiterEvent } from './events.js';
import type { Policy } from '../policy/policy.js';
import type { Rejection } from '../admission/lease.js';

const SUMMARY_MS = 60_000;

export interface Log {
  log(message: string): void;
  warn(message: string): void;
  error(message: string, stack?: string): void;
}

interface PolicyUse {
  readonly policy: Policy;
  readonly shadow: boolean;
}

interface RejectedCall {
  readonly demand: PolicyUse;
  readonly holder: { readonly route?: string | undefined };
  /** Reading it runs the policy's function. */
  readonly label: string | undefined;
}

/** Tells operators what happens: by statistics, events, and log lines that a flood can't multiply. */
export class Reporter {
  readonly events = new Channel<RateLimiterEvent>();
  readonly measurements = new Channel<Measurement>();
  private readonly repeats = new Map<object | string, { message: string; times: number }>();
  private readonly warned = new Set<string>();
  private cancelSummary: (() => void) | undefined;

  constructor(
    readonly log: Log,
    private readonly clock: Clock,
  ) {}

  acquired({ policy, shadow }: PolicyUse): void {
    policy.statistics.acquired++;
    if (this.events.observed) {
      this.events.emit({ type: 'acquired', policy: policy.name, shadow });
    }
  }

  rejected(call: RejectedCall, { reason, rejectedBy, retryAfterMs }: Rejection): void {
    const { policy, shadow } = call.demand;
    const { name } = policy;
    policy.statistics.rejected++;
    // A policy may be in shadow for some calls only.
    const topic = shadow ? policy.statistics : policy;
    if (!this.countRepeat(topic)) {
      const verb = shadow ? 'would have rejected' : 'rejected';
      this.log.warn(
        `${this.startCounting(topic, `Policy ${JSON.stringify(name)} ${verb} a call`)} (${reason}).`,
      );
    }
    if (this.events.observed) {
      this.events.emit({
        type: 'rejected',
        policy: name,
        shadow,
        reason,
        rejectedBy,
        retryAfterMs,
        label: call.label,
        route: call.holder.route,
      });
    }
  }

  released(policy: Policy, heldSince: number): void {
    policy.statistics.held--;
    if (this.events.observed) {
      const heldMs = this.clock.now() - heldSince;
      this.events.emit({ type: 'released', policy: policy.name, heldMs });
    }
  }

  /** Logs something that may happen on every request: once now, then as a count each minute. */
  problem(message: string, error?: unknown, level: 'error' | 'warn' = 'error'): void {
    if (this.countRepeat(message)) return;
    const line = `${this.startCounting(message, message)}.`;
    if (level === 'warn') this.log.warn(line);
    else this.log.error(line, (error as Error | undefined)?.stack);
  }

  /** Logs advice, once in the life of the app. */
  advise(message: string): void {
    if (this.warned.has(message)) return;
    this.warned.add(message);
    this.log.warn(message);
  }

  /** Logs the counts so far. What has not recurred is logged at once the next time. */
  summarise(): void {
    this.cancelSummary?.();
    this.cancelSummary = undefined;
    for (const [topic, repeat] of this.repeats) {
      if (repeat.times === 0) this.repeats.delete(topic);
      else this.log.warn(`${repeat.message}: ${repeat.times} more in the last minute.`);
      repeat.times = 0;
    }
  }

  private countRepeat(topic: object | string): boolean {
    const repeat = this.repeats.get(topic);
    if (repeat) repeat.times++;
    return repeat !== undefined;
  }

  private startCounting(topic: object | string, message: string): string {
    this.repeats.set(topic, { message, times: 0 });
    this.scheduleSummary();
    return message;
  }

  private scheduleSummary(): void {
    this.cancelSummary ??= this.clock.schedule(SUMMARY_MS, () => {
      this.summarise();
      if (this.repeats.size > 0) this.scheduleSummary();
    });
  }
}
