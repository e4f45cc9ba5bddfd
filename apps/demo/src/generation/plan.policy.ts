import { Injectable } from '@nestjs/common';
import {
  byUser,
  concurrency,
  fixedWindow,
  slidingWindow,
  tokenBucket,
  type RateLimitContext,
  type RateLimitPolicy,
} from 'nestjs-sluice';
import type { User } from '../auth/accounts.js';
import { MAX_TOKENS } from './model.js';

const PLANS = {
  free: { requests: 5, tokens: 500, monthly: 10_000, streams: 1 },
  pro: { requests: 60, tokens: 20_000, monthly: 2_000_000, streams: 5 },
};

/** Each call reserves the most it could use, and settles what it did use. */
@Injectable()
export class PlanPolicy implements RateLimitPolicy {
  key = byUser();
  cost = MAX_TOKENS;

  limits({ user }: RateLimitContext<User>) {
    const plan = PLANS[user?.plan ?? 'free'];
    return [
      slidingWindow(`${plan.requests}/minute`, { name: 'requests', weighted: false }),
      tokenBucket(`${plan.tokens}/minute`, { name: 'tokens' }),
      fixedWindow(`${plan.monthly}/month`, { name: 'monthly', align: 'calendar' }),
      concurrency(plan.streams, { name: 'streams' }),
    ];
  }
}
