import { Injectable } from '@nestjs/common';
import {
  fixedWindow,
  InjectRateLimiter,
  type Lease,
  type Outcome,
  type RateLimitContext,
  type RateLimiter,
  type RateLimiterService,
  type RateLimitPolicy,
} from 'nestjs-sluice';

const FIRST_BAN_MINUTES = 15;
const LONGEST_BAN_MINUTES = 24 * 60;

/** Five failed logins lock an account out from one address: for 15 minutes, then 30, 60 and so on. */
@Injectable()
export class LoginPolicy implements RateLimitPolicy {
  limits = fixedWindow('5/15m');
  stage = 'beforeAuth' as const;
  headers = false as const;

  constructor(@InjectRateLimiter('login-strikes') private readonly strikes: RateLimiter) {}

  /** The body has not been validated yet, so it may hold anything. */
  key({ data, ip }: RateLimitContext<unknown, { account?: unknown } | undefined>) {
    return [typeof data?.account === 'string' ? data.account.trim().toLowerCase() : '', ip];
  }

  refundIf({ ok }: Outcome) {
    return ok;
  }

  async blockFor({ key }: RateLimitContext) {
    const [strikes] = (await this.strikes.peek(key)).quotas;
    return `${Math.min(FIRST_BAN_MINUTES * 2 ** (strikes?.used ?? 0), LONGEST_BAN_MINUTES)}m`;
  }
}

/**
 * For `onDecision`. A burst of 100 rejected guesses starts one block, and so is one strike. `onRejected`
 * would miss a block if the 429 named another policy.
 */
export async function countStrike(
  lease: Lease,
  { key }: RateLimitContext,
  limits: RateLimiterService,
) {
  if (lease.policy === 'login-account' && lease.startedBlock) {
    await limits.policy('login-strikes').record(key, 1);
  }
}
