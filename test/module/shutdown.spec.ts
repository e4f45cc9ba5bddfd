import { concurrency } from 'nestjs-sluice';
import { watch } from '../support/calls.js';
import { describeFleet } from '../support/fleet.js';
import { gate, until } from '../support/until.js';

describeFleet('after app.close()', (start) => {
  it('a call is rejected as shutdown, unless its policy is in shadow', async () => {
    const { app, limiter } = await start(1, {
      test: '5/day',
      lenient: { limits: '5/day', onStoreFailure: 'allow' },
      trial: { limits: '5/day', shadow: true },
    });
    await app.close();
    expect((await limiter().tryAcquire('a')).reason).toBe('shutdown');
    expect((await watch(limiter('lenient').acquire('a')).done).state).toBe('shutdown');
    expect((await limiter('trial').tryAcquire('a')).acquired).toBe(true);
  });

  it('a run can still settle', async () => {
    const { apps } = await start(2, { test: '1000/day' });
    const work = gate();
    const run = apps[0].limiter().run('a', (lease) => work.pass().then(() => lease.settle(500)));
    await until(() => work.entered);
    await apps[0].app.close();
    work.open();
    await run;
    expect((await apps[1].limiter().peek('a')).remaining).toBe(500);
  });

  const WORK = {
    'a run': (limiter, work) => limiter.run('127.0.0.1', work.pass),
    'a lease that is held': async (limiter, work) => {
      const lease = await limiter.acquire('127.0.0.1');
      lease.hold(work.pass());
      lease.release();
    },
  };

  it.each(Object.keys(WORK))('%s keeps its permit until the work ends', async (name) => {
    const { apps } = await start(2, { test: concurrency(1) });
    const work = gate();
    const left = async () => (await apps[1].limiter().peek('127.0.0.1')).remaining;
    void WORK[name](apps[0].limiter(), work);
    await until(() => work.entered);
    await apps[0].app.close();
    expect(await left()).toBe(0);
    work.open();
    await until(async () => (await left()) === 1);
  });
});
