import * as sluice from 'nestjs-sluice';
import { describeFleet } from '../support/fleet.js';
import { runSample } from './sample.js';

describeFleet("the guide to a provider's limits", (start) => {
  it("holds both workers for a provider's 429, and sends every text once", async () => {
    const test = { key: sluice.shared(), limits: sluice.leakyBucket('10/s', { capacity: 500 }) };
    const { apps, clock, pass, settle } = await start(2, { test });
    const origin = clock.now();
    const calls = [];
    const sendSms = async (to) =>
      calls.push([to, clock.now() - origin]) === 2
        ? new Response('', { status: 429, headers: { 'retry-after': '2' } })
        : new Response('');
    const { Texter } = runSample('guides/providers', 0, { sendSms });

    const sent = [];
    for (const to of 'abcde') {
      sent.push(new Texter(apps[sent.length % 2].limiter()).send(to));
      await settle();
    }
    await pass(3000, 50);
    expect((await Promise.all(sent)).every(({ ok }) => ok)).toBe(true);
    expect(calls.map(([, at]) => at)).toEqual([0, 100, 2100, 2200, 2300, 2400]);
    expect(
      calls
        .map(([to]) => to)
        .sort()
        .join(''),
    ).toBe('abbcde');
  });
});
