import { Controller, Get, Sse } from '@nestjs/common';
import { adaptive, concurrency, EnableRateLimiting, shared } from 'nestjs-sluice';
import { NEVER, startWith } from 'rxjs';
import { startApp, startLimiter } from '../support/app.js';
import { watch } from '../support/calls.js';
import { describeOnBothStores } from '../support/stores.js';
import { gate, until } from '../support/until.js';

const policyFor = (limits, latency, queue) => ({
  key: shared(),
  limits: adaptive(limits, { latency, signal: () => 0 }),
  queue,
});

/** The limit's size after so many milliseconds, with a sample every tenth of a second. */
async function sizeAfter({ clock, limiter }, ms) {
  for (let left = ms; left > 0; left -= 100) await clock.advance(100).then(() => limiter.peek());
  return (await limiter.peek()).quotas[0].limit;
}

describeOnBothStores('adaptive with a latency', (createStore) => {
  it('answers in time what a database can serve once it has slowed to half', async () => {
    const { limiter, clock } = await startLimiter(policyFor(concurrency(200), '200ms'), {
      createStore,
    });
    // Ten connections, and a backlog of queries that wait for one.
    const freeAt = Array(10).fill(0);
    let queryMs = 50;
    const query = () => {
      freeAt.sort((one, other) => one - other);
      freeAt[0] = Math.max(freeAt[0], clock.now()) + queryMs;
      return new Promise((end) => clock.schedule(freeAt[0] - clock.now(), end));
    };
    async function answersInTime(seconds) {
      let answers = 0;
      for (let step = 0; step < seconds * 40; step++) {
        const deadline = clock.now() + 500;
        for (let n = 0; n < 4; n++) {
          watch(limiter.run('', query).then(() => clock.now() <= deadline && answers++));
        }
        await limiter.peek();
        await clock.advance(25);
      }
      return answers / seconds;
    }
    expect(await answersInTime(2)).toBeGreaterThan(150);
    queryMs = 100;
    await answersInTime(4);
    expect(await answersInTime(6)).toBeGreaterThanOrEqual(90);
    queryMs = 50;
    await answersInTime(3);
    expect((await limiter.peek()).quotas[0].limit).toBe(200);
  });
});

describe('adaptive with a latency', () => {
  it('counts work that is still running, and recovers when it ends', async () => {
    const app = await startLimiter(policyFor('1000/second', '1s'));
    const work = gate();
    watch(app.limiter.run('', work.pass));
    expect(await sizeAfter(app, 1000)).toBe(1000);
    expect(await sizeAfter(app, 10_000)).toBe(10);
    work.open();
    expect(await sizeAfter(app, 30_000)).toBe(1000);
  });

  it('leaves out time in the queue, and leases that nobody has to release', async () => {
    const app = await startLimiter(policyFor(concurrency(4), '200ms', { limit: 999 }));
    const work = () => new Promise((end) => app.clock.schedule(100, end));
    for (let n = 0; n < 200; n++) watch(app.limiter.run('', work));
    expect(await sizeAfter(app, 3000)).toBe(4);
    const rates = await startLimiter(policyFor('1000/second', '200ms'));
    await rates.limiter.tryAcquire();
    expect(await sizeAfter(rates, 3000)).toBe(1000);
  });

  it('sheds nothing for a few stuck calls, or for slow ones among fast ones', async () => {
    const app = await startLimiter(policyFor(concurrency(100), '1s'));
    watch(app.limiter.run('', gate().pass));
    for (let n = 0; n < 300; n++) {
      const ms = n % 5 === 0 ? 2000 : 300;
      watch(app.limiter.run('', () => new Promise((end) => app.clock.schedule(ms, end))));
      await sizeAfter(app, 100);
    }
    expect(await sizeAfter(app, 0)).toBe(100);
  });

  it('scales a backlog down and up again, with no new call', async () => {
    const { limiter, clock } = await startLimiter(
      policyFor(concurrency(100), '200ms', { limit: 9999 }),
    );
    let msForEach = 10;
    const work = () =>
      new Promise((end) => clock.schedule(20 + msForEach * limiter.statistics().held, end));
    const heldAfter = async (ms) => {
      for (let left = ms; left > 0; left -= 10) await clock.advance(10);
      return limiter.statistics().held;
    };
    for (let n = 0; n < 9000; n++) watch(limiter.run('', work));
    expect(await heldAfter(6000)).toBeLessThan(30);
    msForEach = 1;
    expect(await heldAfter(3000)).toBe(100);
  });

  it('is back at its full size after an idle spell', async () => {
    const app = await startLimiter(policyFor(concurrency(100), '200ms'));
    const work = gate();
    for (let n = 0; n < 9; n++) watch(app.limiter.run('', work.pass));
    expect(await sizeAfter(app, 3000)).toBe(1);
    work.open();
    await until(() => app.limiter.statistics().held === 0);
    await app.clock.advance('1m');
    expect(await sizeAfter(app, 0)).toBe(100);
  });

  it('is not fooled by calls that fail at once', async () => {
    const app = await startLimiter(policyFor(concurrency(1000), '200ms'));
    for (let step = 0; step < 50; step++) {
      watch(app.limiter.run('', () => new Promise((end) => app.clock.schedule(600, end))));
      for (let n = 0; n < 9; n++) watch(app.limiter.run('', () => Promise.reject(new Error())));
      await sizeAfter(app, 100);
    }
    expect(await sizeAfter(app, 0)).toBeLessThan(50);
  });

  it("times a route's handler, and a stream only to its first event", async () => {
    const work = gate();
    @Controller()
    @EnableRateLimiting('test')
    class Routes {
      @Get() index() {
        return work.pass();
      }
      @Sse('events') events() {
        return NEVER.pipe(startWith({ data: 'first' }));
      }
    }
    const { send, service, clock } = await startApp(
      { policies: { test: policyFor(concurrency(100), '200ms') } },
      { controllers: [Routes] },
    );
    const app = { clock, limiter: service.policy('test') };
    const stream = send('/events');
    await until(() => app.limiter.statistics().held === 1);
    expect(await sizeAfter(app, 2000)).toBe(100);
    const request = send('/');
    await until(() => work.entered);
    expect(await sizeAfter(app, 2000)).toBeLessThan(10);
    work.open();
    stream.leave();
    expect((await request).status).toBe(200);
  });
});
