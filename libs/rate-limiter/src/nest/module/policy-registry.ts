import { compilePolicy } from '../../engine/policy/compile-policy.js';
import type { Admission } from '../../engine/admission/admission.js';
import { Limiter, type LimiterSettings } from '../../engine/admission/limiter.js';
import type { Overrides } from '../../engine/overrides/overrides.js';
import { placeOf, type Policy } from '../../engine/policy/policy.js';
import { looksLikeRate } from '../../limits/rate.js';
import { expected, isObject, readName, SettingError, show, within } from '../../options/setting.js';
import { exceptionFor } from '../../transports/http/rate-limit-exceeded.exception.js';
import type { Settings } from './settings.js';

/** The name of a global policy that was written inline. */
export const GLOBAL = 'global';

/** Every policy of an app: the named ones, and those written inline. */
export class PolicyRegistry {
  private readonly named = new Map<string, Limiter>();
  private readonly inline = new Map<string, Limiter>();
  private readonly limiterSettings: LimiterSettings;

  constructor(
    private readonly admission: Admission,
    private readonly settings: Settings,
    overrides: Overrides,
  ) {
    const { enabled, ipv6Prefix, isExempt, problemDetails } = settings;
    this.limiterSettings = {
      enabled,
      ipv6Prefix,
      isExempt,
      overrides,
      exceptionFor: (lease, { statusCode }) => exceptionFor(lease, { statusCode, problemDetails }),
    };
  }

  get limiters(): Limiter[] {
    return [...this.named.values(), ...this.inline.values()];
  }

  /** The policies that are built. A limiter may be declared before its policy is. */
  get policies(): Policy[] {
    return this.limiters.flatMap((limiter) => limiter.policy ?? []);
  }

  /** Reserves a name and makes its limiter, which can be injected before `define` supplies the policy. */
  declare(name: string): void {
    within(placeOf(name), () => {
      if (looksLikeRate(readName(name))) {
        throw new SettingError('its name reads as a rate. Choose another.');
      }
      if (this.named.has(name) || this.inline.has(name)) {
        throw new SettingError('it is defined twice. Rename or remove one.');
      }
    });
    this.named.set(name, new Limiter(name, this.admission, this.limiterSettings));
  }

  define(name: string, definition: unknown): void {
    this.get(name).adopt(this.compile(name, definition, false));
  }

  get(name: string): Limiter {
    const limiter = this.named.get(name) ?? (name === GLOBAL ? this.inline.get(name) : undefined);
    if (limiter) return limiter;
    const known = [...this.named.keys()].map(show).join(', ');
    const fix = known ? `The known policies are ${known}.` : 'Define it under "policies".';
    throw new SettingError(`there is no rate limit policy named ${show(name)}. ${fix}`);
  }

  /**
   * The limiters for what a decorator, a rule or `globalPolicy` names. Bare limits in one list make up
   * one policy: `['api', '1/s', '20/minute']` gives `api` and an inline policy with two limits.
   */
  resolve(reference: unknown, inlineName: string, perRoute: boolean): Limiter[] {
    const items: unknown[] = Array.isArray(reference) ? Array.from(reference) : [reference];
    const isName = (item: unknown) => typeof item === 'string' && !looksLikeRate(item);
    const isWhole = (item: unknown) =>
      typeof item === 'function' || (isObject(item) && 'limits' in item);
    const limiters: Limiter[] = [];
    const limits = items.filter((item) => !isName(item) && !isWhole(item));
    for (const item of items) {
      if (item == null) throw expected("a policy's name, a rate or a policy", item);
      if (isName(item)) limiters.push(this.get(item as string));
      else if (isWhole(item)) limiters.push(this.addInline(inlineName, item, perRoute));
    }
    if (limits.length === 0) return limiters;
    return [
      ...limiters,
      this.addInline(inlineName, items.length === 1 ? limits[0] : limits, perRoute),
    ];
  }

  checkOverrides(): void {
    for (const name of this.settings.policyOverrides.keys()) {
      if (!this.inline.has(name)) within('overrideRateLimiter', () => this.get(name));
    }
  }

  private addInline(base: string, definition: unknown, perRoute: boolean): Limiter {
    let name = base;
    for (let n = 2; this.named.has(name) || this.inline.has(name); n++) name = `${base}#${n}`;
    const limiter = new Limiter(name, this.admission, this.limiterSettings).adopt(
      this.compile(name, definition, perRoute),
    );
    this.inline.set(name, limiter);
    return limiter;
  }

  private compile(name: string, definition: unknown, perRoute: boolean): Policy {
    const { defaults, policyOverrides } = this.settings;
    return compilePolicy(name, definition, { ...defaults, perRoute }, policyOverrides.get(name));
  }
}
