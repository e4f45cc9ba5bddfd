import { Injectable, Logger } from '@nestjs/common';
import {
  byUser,
  concurrency,
  fixedWindow,
  slidingWindow,
  tokenBucket,
  type Alert,
  type RateLimitContext,
  type RateLimitPolicy,
} from 'nestjs-sluice';
import type { User } from '../auth/accounts.js';
import { MAX_TOKENS, tokensIn } from './model.js';

const PLANS = {
  free: { requests: 5, input: 1000, output: 500, monthly: 10_000, streams: 1 },
  pro: { requests: 60, input: 50_000, output: 20_000, monthly: 2_000_000, streams: 5 },
};

/** Each call reserves its prompt and the longest answer, and settles what it did use. */
@Injectable()
export class PlanPolicy implements RateLimitPolicy {
  key = byUser();
  private readonly logger = new Logger('Billing');

  reserve({ type, request, data }: RateLimitContext) {
    const prompt = type === 'http' ? request?.query?.prompt : data;
    return { input: tokensIn(prompt).length, output: MAX_TOKENS };
  }

  limits({ user }: RateLimitContext<User>) {
    const plan = PLANS[user?.plan ?? 'free'];
    return [
      slidingWindow(`${plan.requests}/minute`, { name: 'requests' }),
      tokenBucket(`${plan.input}/minute`, { name: 'input', unit: 'input' }),
      tokenBucket(`${plan.output}/minute`, { name: 'output', unit: 'output' }),
      fixedWindow(`${plan.monthly}/month`, {
        name: 'monthly',
        unit: 'output',
        align: 'calendar',
        // With no `timeZone` the months are counted in UTC, as a billing system such as Stripe does.
        anchor: user?.subscribedAt,
        alertAt: 0.8,
      }),
      concurrency(plan.streams, { name: 'streams' }),
    ];
  }

  onAlert({ quota }: Alert, { user }: RateLimitContext<User>) {
    this.logger.log(`Mail to ${user?.id}: you have used ${quota.used} of ${quota.limit} tokens.`);
  }
}
