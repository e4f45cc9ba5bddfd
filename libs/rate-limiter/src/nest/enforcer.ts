import type { PolicyClaim, PolicyUse } from '../engine/claims.js';
import { placeOf } from '../engine/compile-policy.js';
import { PolicyContext } from '../engine/context.js';
import type { Engine } from '../engine/engine.js';
import { andThen, isPromise, orElse, type MaybePromise } from '../engine/maybe-promise.js';
import type { PolicyLease } from '../engine/policy-lease.js';
import { isConcurrency } from '../limits/limit.js';
import { SettingError, show } from '../limits/setting.js';
import { ClientLeftException } from '../transports/departure.js';
import type { ClientAddresses } from '../transports/http/client-addresses.js';
import { writeHeaders } from '../transports/http/headers.js';
import type { Call } from './call.js';
import type { Settings } from './settings.js';

/** Takes a call through a stage: claims, leases, headers, and the error if it is rejected. */
export class Enforcer {
  constructor(
    readonly engine: Engine,
    readonly addresses: ClientAddresses,
    private readonly settings: Settings,
  ) {}

  /** Gives true, or throws. */
  admit(
    call: Call,
    uses: readonly PolicyUse[],
    claims: PolicyClaim[] = [],
    from = 0,
  ): MaybePromise<true> {
    if (from === 0 && this.isExempt(call)) return true;
    for (let index = from; index < uses.length; index++) {
      const use = uses[index]!;
      if (call.hasPaid(use.policy)) continue;
      const claim = this.claimFor(call, use);
      if (!isPromise(claim)) addClaim(call, use, claim, claims);
      else {
        return claim.then((built) => {
          addClaim(call, use, built, claims);
          return this.admit(call, uses, claims, index + 1);
        });
      }
    }
    if (claims.length === 0) return true;
    const leases = this.engine.admit(claims, call);
    return isPromise(leases)
      ? leases.then((issued) => this.conclude(call, issued))
      : this.conclude(call, leases);
  }

  userOf(call: Call): unknown {
    const { getUser } = this.settings;
    if (!getUser) return call.transport.user(call.args);
    // Inside getUser, ctx.user is the user that would be found without it.
    const subject = Object.create(call, {
      user: { get: () => call.transport.user(call.args) },
    }) as Call;
    const user = getUser(new PolicyContext(subject, '', false));
    if (!isPromise(user)) return user;
    throw new SettingError(
      'getUser must not be async. Look the user up in an auth guard, or in a key function.',
    );
  }

  /** Refunds a lease if its policy wants that for this outcome. */
  judge(lease: PolicyLease, status: number): void {
    const { refundIf, name } = lease.claim.policy;
    if (!refundIf) return;
    const outcome = { ok: status >= 200 && status < 300, status };
    void orElse(
      () => andThen(refundIf(outcome), (isDue) => (isDue ? lease.refund() : undefined)),
      (error) =>
        this.engine.reporter.problem(`${placeOf(name)} refunded nothing, as refundIf threw`, error),
    );
  }

  private isExempt(call: Call): boolean {
    const request = this.settings.isExempt && call.request;
    return request !== undefined && this.addresses.isExempt(request);
  }

  private claimFor(call: Call, use: PolicyUse) {
    // A closed socket has no address. That is no fault of the app's to log.
    if (call.ip === undefined && call.transport.response && call.signal.aborted)
      throw new ClientLeftException();
    return this.engine.claims.build(use, call, true);
  }

  private conclude(call: Call, leases: PolicyLease[]): MaybePromise<true> {
    const first = leases[0]!;
    if (!first.acquired) return this.reject(call, first, leases);
    call.keep(leases);
    if (call.transport.response) writeHeaders(call.leases, undefined, call);
    return true;
  }

  private reject(call: Call, lease: PolicyLease, stage: PolicyLease[]): MaybePromise<never> {
    const { transport, plan } = call;
    const { name, onRejected, stage: when } = lease.claim.policy;
    if (transport.response)
      writeHeaders(call.leases.length > 0 ? [...call.leases, ...stage] : stage, lease, call);
    if (plan?.handler.isEvent) {
      this.engine.reporter.problem(
        `${plan.handler.label} lost an event, which policy ${show(name)} rejected`,
      );
    }
    const hook = onRejected?.(lease, new PolicyContext(call, name, when === 'beforeAuth' || !plan));
    const error = andThen(hook, () =>
      transport.rejection(call.args, lease, this.settings.problemDetails),
    );
    return andThen(error, raise);
  }
}

function addClaim(
  call: Call,
  use: PolicyUse,
  claim: PolicyClaim | undefined,
  claims: PolicyClaim[],
): void {
  if (!claim) return;
  if (!use.beforeAuth || call.transport.response || !claim.limits.some(isConcurrency)) {
    claims.push(claim);
    return;
  }
  // Nothing here would free a permit if a later guard threw, so permits wait for the interceptor.
  (call.postponed ??= []).push({ ...claim, limits: claim.limits.filter(isConcurrency) });
  const limits = claim.limits.filter((limit) => !isConcurrency(limit));
  if (limits.length > 0) claims.push({ ...claim, limits });
}

function raise(error: Error): never {
  throw error;
}
