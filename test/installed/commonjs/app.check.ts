import { Test } from '@nestjs/testing';
import { MemoryStore } from 'nestjs-sluice';
import { retryingFetch } from 'nestjs-sluice/client';
import { ManualClock, overrideRateLimiter } from 'nestjs-sluice/testing';
import { AppModule } from './app.module';

test('the app returns a 429 until the manual clock moves on', async () => {
  const clock = new ManualClock();
  const store = new MemoryStore({ clock });
  const builder = Test.createTestingModule({ imports: [AppModule] });
  const app = (await overrideRateLimiter(builder, { store }).compile()).createNestApplication();
  await app.listen(0, '127.0.0.1');
  try {
    const url = await app.getUrl();
    const status = async () => (await retryingFetch({ maxAttempts: 1 })(url)).status;
    expect([await status(), await status(), await status()]).toEqual([200, 200, 429]);
    await clock.advance('1h');
    expect(await status()).toBe(200);
  } finally {
    await app.close();
  }
});
