import type { Ticket } from '../../engine/admission/ticket.js';
import { TopUpTicket } from '../../engine/admission/top-up-ticket.js';
import { ReplicatedMap } from '../../engine/replicated-map.js';
import { systemClock, type Clock } from '../../engine/clock.js';
import type { KnownKey } from '../../engine/policy/identity.js';
import type { Policy } from '../../engine/policy/policy.js';
import { escapeName } from '../../limits/limit-names.js';
import type { AppState } from '../../nest/module/app-state.js';
import type { Calls } from '../api/views.js';
import { Period } from './period.js';
import { HOUR, PERIOD, TRAFFIC_MAP, type ProcessReport, type Report } from './reports.js';

const REPORT_MS = 1000;
const HEARTBEAT_MS = 5000;
/** A process that misses this many heartbeats is no longer counted. */
const MISSED = 3;

const recorders = new WeakMap<AppState, Recorder>();

/** Counts an app's calls in memory, and posts what is new once a second. */
export class Recorder {
  readonly map: ReplicatedMap<Report>;
  /** In milliseconds since 1970. */
  readonly startedAt: number;
  private readonly clock: Clock;
  private readonly periods = new Map<Policy, Period>();
  /** The keys of this process's reports. They never leave it. */
  private readonly known: ReplicatedMap<Map<string, KnownKey>>;
  /** Where each call was counted that a handler may yet take over from the middleware. */
  private readonly provisional = new WeakMap<
    Ticket,
    { period: Period; outcome: keyof Calls; at: number }
  >();
  private lastBeat = { at: -Infinity, text: '' };
  private cancelTimer: (() => void) | undefined;

  /** Two dashboards of one app, as for two sorts of operators, must not count each call twice. */
  static of(state: AppState): Recorder {
    if (!recorders.has(state)) recorders.set(state, new Recorder(state));
    return recorders.get(state)!;
  }

  private constructor(private readonly state: AppState) {
    this.clock = state.store.clock;
    this.startedAt = this.clock.wallTime();
    this.map = state.replicatedMap(TRAFFIC_MAP);
    this.known = new ReplicatedMap(this.clock, TRAFFIC_MAP);
    state.admission.acquisitions.listen((ticket) => this.count(ticket, 'admitted'));
    state.admission.rejections.listen((ticket) => {
      // A call that the route's own cost gets rejected no longer counts as admitted by the middleware.
      if (ticket instanceof TopUpTicket) this.uncount(ticket.paid);
      this.count(ticket, ticket.demand.shadow ? 'shadowed' : 'rejected');
    });
    state.admission.withdrawals.listen((ticket) => this.uncount(ticket));
  }

  start(): void {
    this.cancelTimer?.();
    this.cancelTimer = systemClock.schedule(REPORT_MS, () => {
      this.report();
      this.start();
    });
  }

  stop(): void {
    if (!this.cancelTimer) return;
    this.cancelTimer();
    this.cancelTimer = undefined;
    this.reportPeriods();
    void this.map.put(this.state.admission.process, undefined);
  }

  report(): void {
    this.reportPeriods();
    this.reportProcess();
  }

  /** The key with that id, if this process has reported it in the last hour. */
  recognise(id: string): KnownKey | undefined {
    return this.known
      .values()
      .find((keys) => keys.has(id))
      ?.get(id);
  }

  private count(ticket: Ticket, outcome: keyof Calls): void {
    const { policy, holder } = ticket;
    const now = this.clock.wallTime();
    let period = this.periods.get(policy);
    if (!period || now >= period.start + PERIOD) {
      const ended = period;
      if (ended) queueMicrotask(() => this.post(ended));
      this.periods.set(policy, (period = new Period(policy.name, now - (now % PERIOD))));
    }
    period.count(ticket, outcome, now);
    const isOfMiddleware = holder.type === 'http' && !holder.executionContext;
    if (isOfMiddleware) this.provisional.set(ticket, { period, outcome, at: now });
  }

  private uncount(ticket: Ticket): void {
    const counted = this.provisional.get(ticket);
    if (!counted) return;
    this.provisional.delete(ticket);
    const { period, outcome, at } = counted;
    period.uncount(ticket, outcome, at);
    if (period !== this.periods.get(ticket.policy)) this.post(period);
  }

  private reportPeriods(): void {
    const now = this.clock.wallTime();
    for (const [policy, period] of this.periods) {
      this.post(period);
      if (now >= period.start + PERIOD) this.periods.delete(policy);
    }
  }

  private post(period: Period): void {
    const forMs = Math.min(HOUR, period.start + HOUR - this.clock.wallTime());
    if (!period.hasNews || forMs <= 0) return;
    period.hasNews = false;
    const { report, known } = period.report();
    const id = `${this.state.admission.process}:${escapeName(period.policy)}:${period.start}`;
    void this.known.put(id, known, forMs);
    void this.map.put(id, report, forMs);
  }

  private reportProcess(): void {
    const policies = this.state.registry.policies
      .filter(({ statistics }) => statistics.held + statistics.queued > 0)
      .map(({ name, statistics: { held, queued } }) => ({ policy: name, held, queued }));
    const report: ProcessReport = { kind: 'process', policies };
    const beat = { at: this.clock.now(), text: JSON.stringify(report) };
    const { process } = this.state.admission;
    const isPosted = beat.text === this.lastBeat.text && this.map.get(process);
    if (isPosted && beat.at < this.lastBeat.at + HEARTBEAT_MS) return;
    this.lastBeat = beat;
    void this.map.put(process, report, MISSED * HEARTBEAT_MS);
  }
}
