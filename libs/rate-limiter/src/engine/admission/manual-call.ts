import { SettingError, within } from '../../options/setting.js';
import { networkOf, normaliseAddress } from '../policy/address.js';
import { EVERYONE, identify, KnownKey, splitAddress, type Identity } from '../policy/identity.js';
import { isKeyedBy, type Policy } from '../policy/policy.js';
import type { Admission } from './admission.js';
import { callerWith, STAYING_CALLER, type Caller } from './caller.js';
import type { CallOptions } from './rate-limiter.js';
import { NO_TICKETS, type EventWait, type Holder, type Ticket } from './ticket.js';

/** How long a lease that is neither settled nor released keeps its estimate pending. */
const UNSETTLED_MS = 600_000;

export interface ManualSettings {
  readonly enabled: boolean;
  readonly ipv6Prefix: number;
  readonly isExempt: ((address: string) => boolean) | undefined;
}

/** A call on a `RateLimiter`, which names its own key. */
export class ManualCall implements Holder {
  readonly identity: Identity;
  ticket: Ticket | undefined = undefined;
  keptEvent: EventWait | undefined = undefined;
  /** Whether the limiter runs the work itself, and so sees it end. */
  isRun = false;
  private stopTiming: ((hasFailed: boolean) => void) | undefined = undefined;
  /** The address that the key names, if it does, with IPv6 uncut. */
  private address: string | undefined = undefined;

  constructor(
    policy: Policy,
    private readonly settings: ManualSettings,
    key: unknown,
    private readonly options: CallOptions,
    private readonly signal: AbortSignal | undefined,
  ) {
    this.identity = isKeyedBy(policy, 'shared') ? EVERYONE : this.identify(policy, key);
  }

  get type() {
    return 'manual' as const;
  }

  get ip(): string | undefined {
    return this.address && networkOf(this.address, this.settings.ipv6Prefix);
  }

  get isExempt(): boolean {
    const { enabled, isExempt } = this.settings;
    const address = isExempt && normaliseAddress(this.address);
    return !enabled || (address !== undefined && isExempt!(address));
  }

  get caller(): Caller {
    return this.signal ? callerWith(this.signal) : STAYING_CALLER;
  }

  get tickets(): readonly Ticket[] {
    return NO_TICKETS;
  }

  get hasOutcome() {
    return false;
  }

  get request() {
    return undefined;
  }

  get user(): unknown {
    return this.options.user;
  }

  get data(): unknown {
    return this.options.data;
  }

  get limits(): unknown {
    return this.options.limits;
  }

  get executionContext() {
    return undefined;
  }

  setHeader(): void {}

  /** The call has been granted, and its work begins. */
  start(ticket: Ticket, admission: Admission): void {
    const { isRun } = this;
    // A lease with no permits is seldom released, so nothing would tell that its work has ended.
    if (isRun || ticket.holdsPermits) this.stopTiming = ticket.startTiming();
    if (isRun) return;
    if (ticket.holdsPermits) admission.releaseAtClose(ticket);
    if (ticket.reserves) ticket.settlement.endWorkAfter(UNSETTLED_MS);
  }

  onRelease(hasFailed: boolean): void {
    this.stopTiming?.(hasFailed);
    this.ticket?.endReservation(true);
  }

  private identify(policy: Policy, value: unknown): Identity {
    const byAddress = isKeyedBy(policy, 'address');
    if (typeof value !== 'string' || value === '') {
      if (value instanceof KnownKey) {
        if (value.kind === 'address') this.address = normaliseAddress(value.key);
        return value;
      }
      const { kind, key } = within(policy.place, () => this.read(value));
      if (kind === 'address' || !byAddress) return { kind, key };
      return typeof key === 'string' ? this.identify(policy, key) : { kind: 'address', key };
    }
    if (!byAddress) return { kind: 'identity', key: value };
    // With no colon and no space around it, a key is IPv4 or no address at all, and has only one spelling.
    if (!value.includes(':') && value.trim() === value) {
      return { kind: 'address', key: (this.address = value) };
    }
    this.address = normaliseAddress(value);
    return { kind: 'address', key: this.ip ?? value };
  }

  private read(value: unknown): Identity {
    const { address, key } = splitAddress(value);
    this.address = address;
    const identity = identify(key, this);
    if (identity) return identity;
    throw new SettingError(
      'the key is empty. Say who is counted, or give the policy key: shared().',
    );
  }
}
