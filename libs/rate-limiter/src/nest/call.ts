import type { ExecutionContext } from '@nestjs/common';
import type { PolicyClaim } from '../engine/claims.js';
import type { RateLimitRequest, Subject } from '../engine/context.js';
import { harmlessLease, type Caller, type PolicyLease } from '../engine/policy-lease.js';
import type { Policy } from '../engine/policy.js';
import { transportFor } from '../transports/index.js';
import type { Transport } from '../transports/transport.js';
import type { Enforcer } from './enforcer.js';
import type { RoutePlan } from './route-plan.js';

const CALL = Symbol.for('nestjs-sluice:call');
const NO_LEASES: readonly PolicyLease[] = [];

type Carrier = { [CALL]?: Call };

export function callOn(carrier: object | undefined): Call | undefined {
  return (carrier as Carrier | undefined)?.[CALL];
}

export function findCall(context: ExecutionContext): Call | undefined {
  return callOn(transportFor(context.getType())?.carrier(context.getArgs()));
}

/** One request or message, from the first guard to the release of its leases. */
export class Call implements Subject, Caller {
  leases = NO_LEASES;
  plan: RoutePlan | undefined;
  executionContext: ExecutionContext | undefined;
  /** Set as the later stage begins. */
  user: unknown;
  /** Claims that wait for the interceptor, on a transport with no response to watch. */
  postponed: PolicyClaim[] | undefined;
  /** The middleware's leases that a GraphQL field has counted as its own. */
  private spent: PolicyLease[] | undefined;
  private skipped: Policy[] | undefined;
  private address: string | undefined;
  private departure: AbortSignal | undefined;
  private isWatched = false;
  private isOver = false;
  private workers = 0;

  constructor(
    readonly enforcer: Enforcer,
    readonly transport: Transport,
    public args: unknown[],
  ) {
    (transport.carrier(args) as Carrier)[CALL] = this;
  }

  get type() {
    return this.transport.type;
  }

  get request(): RateLimitRequest | undefined {
    return this.transport.request(this.args);
  }

  get data(): unknown {
    return this.transport.data(this.args);
  }

  get ip(): string | undefined {
    if (this.address !== undefined) return this.address;
    const { request } = this;
    return (this.address = request && this.enforcer.addresses.of(request));
  }

  get signal(): AbortSignal {
    return (this.departure ??= this.transport.signal(this.args));
  }

  /** Whether the call is over and no handler is running: its permits have been given back. */
  get hasEnded(): boolean {
    return this.isOver && this.workers === 0;
  }

  setHeader(name: string, value: string): void {
    this.transport.response?.setHeader(this.args, name, value);
  }

  leaseFor(name = this.plan?.uses[0]?.policy.name ?? ''): PolicyLease {
    return this.leases.find((lease) => lease.policy === name) ?? harmlessLease(name, this);
  }

  skip(policy: Policy): void {
    (this.skipped ??= []).push(policy);
  }

  /** Whether the middleware, or a handler that passed the request on, has applied the policy. */
  hasMet(policy: Policy): boolean {
    if (this.skipped?.includes(policy)) return true;
    for (const lease of this.leases) if (lease.claim.policy === policy) return true;
    if (this.transport.type !== 'graphql') return false;
    const request: (RateLimitRequest & { raw?: object }) | undefined = this.request;
    return callOn(request?.raw ?? request)?.spend(policy) ?? false;
  }

  keep(leases: readonly PolicyLease[]): void {
    this.leases = this.leases.length === 0 ? leases : [...this.leases, ...leases];
    if (this.isOver) return this.releaseIfDone();
    const { response } = this.transport;
    if (!response || this.isWatched || !leases.some(needsEnd)) return;
    this.isWatched = true;
    response.onEnd(this.args, (status) => this.end(status));
  }

  startWork(): void {
    this.workers++;
  }

  endWork(): void {
    this.workers--;
    this.releaseIfDone();
  }

  /** The client has its answer, with this status, or has left without one. */
  end(status: number | undefined): void {
    if (this.isOver) return;
    this.isOver = true;
    if (status !== undefined) for (const lease of this.leases) this.enforcer.judge(lease, status);
    this.releaseIfDone();
  }

  private releaseIfDone(): void {
    if (this.hasEnded) for (const lease of this.leases) lease.release();
  }

  /** One request's charge covers one root field: further fields and aliases pay for themselves. */
  private spend(policy: Policy): boolean {
    const lease = this.leases.find(
      (each) => each.claim.policy === policy && !this.spent?.includes(each),
    );
    if (lease) (this.spent ??= []).push(lease);
    return lease !== undefined;
  }
}

function needsEnd(lease: PolicyLease): boolean {
  return lease.holding || lease.claim.policy.refundIf !== undefined;
}
