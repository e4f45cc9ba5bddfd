import { concurrency, RateLimitExceededException } from 'nestjs-sluice';
import { createTestLimiter, ManualClock } from 'nestjs-sluice/testing';
import { passes, watch } from '../support/calls.js';

describe('a test limiter', () => {
  it('is a real one, on a clock of the test', async () => {
    const clock = new ManualClock();
    const limiter = createTestLimiter(
      { limits: '1/minute', queue: { limit: 1, maxWait: '2m' } },
      { clock, name: 'sms' },
    );
    expect((await limiter.acquire('a')).policy).toBe('sms');
    const waiter = watch(limiter.acquire('a'));
    await expect(limiter.acquire('a')).rejects.toBeInstanceOf(RateLimitExceededException);
    await clock.advance('1m');
    expect((await waiter.done).state).toBe('acquired');
  });

  it('shares nothing with another, and with no policy lets everything pass', async () => {
    const limiters = [
      createTestLimiter(concurrency(1)),
      createTestLimiter(concurrency(1)),
      createTestLimiter(),
    ];
    expect(await Promise.all(limiters.map((limiter) => passes(limiter, 5)))).toEqual([1, 1, 5]);
    expect(await limiters[2].run('', () => 'sent')).toBe('sent');
  });
});
