import { fixedWindow, slidingLog, slidingWindow } from 'nestjs-sluice';
import { ManualClock } from 'nestjs-sluice/testing';
import { patientStore, startFleet, startOn, startRedis } from '../support/redis.js';
import { describeWithRedis } from '../support/redis-server.js';
import { gate } from '../support/until.js';
import { usedBy } from './support.js';

const limits = [fixedWindow, slidingWindow, slidingLog].map((make) =>
  make('1000/month', { name: make.name }),
);
const all = (used) => ({ fixedWindow: used, slidingWindow: used, slidingLog: used });

describeWithRedis("a month's total", () => {
  it.each([
    [0, 1, 6],
    [1, 0, 6],
    [0, 1, 0],
    [1, 0, 0],
  ])(
    'has no estimate that app %i settled and app %i had seen, after an empty restart',
    async (owner, witness, used) => {
      const { limiters, restart, stranger } = await startFleet(2, { limits, reserve: 850 });
      const lease = await limiters[owner].acquire('key');
      await limiters[witness].peek('key');
      await lease.settle(used);
      await restart();
      expect(await usedBy(await stranger())).toEqual(all(used));
    },
  );

  it("leaves a living process's reservation pending through an outage that outlasts its lease", async () => {
    const server = await startRedis();
    const clock = new ManualClock();
    const test = { limits, reserve: 900, blockFor: '1h' };
    const app = await startOn(patientStore({ url: server.url, clock }), { test });
    const work = gate();
    const running = app.limiter().run('key', work.pass);
    await app.limiter().peek('key');
    await server.cli('acl', 'setuser', 'default', '-@scripting');
    await clock.advance('40s');
    await app.limiter().peek('key');
    await server.cli('acl', 'setuser', 'default', '+@all');
    await app.recovered();
    expect(await app.limiter().tryAcquire('key')).toMatchObject({
      reason: 'limit',
      retryAfterMs: undefined,
    });
    work.open();
    await running;
  });
});
