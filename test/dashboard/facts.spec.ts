import { jest } from '@jest/globals';
import { byUser, fixedWindow, systemClock } from 'nestjs-sluice';
import { describeInBrowser } from '../support/browser.js';
import { describeWithRedis } from '../support/redis-server.js';
import { passes, patientStore, startRedis } from '../support/redis.js';
import { gate, until } from '../support/until.js';
import { act, AUTH, button, link, lookUp, outcome, region, startDashboard } from './support.js';

jest.setTimeout(90_000);

const users = { key: byUser(), limits: fixedWindow('1/hour') };
const textOf = (locator) => locator.innerText().then((text) => text.replace(/\s+/g, ' '));

describeInBrowser('the page', (open) => {
  it('ranks real rejections and those in shadow apart', async () => {
    const shadow = ({ key }) => key.startsWith('trial');
    const { url, service, api } = await startDashboard({
      policies: { users: { ...users, shadow } },
    });
    for (let n = 0; n < 30; n++) await passes(service.policy('users'), 9 + n, `trial ${n}`);
    await passes(service.policy('users'), 3, 'real');
    const page = await open(`${url}/limits#policy=users`, AUTH);
    expect(await textOf(region(page, 'Rejected most').locator('tbody'))).toBe('real 1 2');
    expect(await textOf(region(page, 'Would have been rejected most').locator('tbody'))).toMatch(
      /^trial 29 1 37 trial 28/,
    );
    expect(await api('policies/users/top')).toEqual([{ label: 'real', admitted: 1, rejected: 2 }]);
    expect((await api('policies/users/top?by=shadowed'))[0]).toEqual({
      label: 'trial 29',
      admitted: 1,
      rejected: 0,
      shadowed: 37,
    });
  });

  it('shows no guessed plan, but does show limits that follow from the key', async () => {
    const policies = {
      plans: { key: byUser(), limits: ({ user }) => fixedWindow(user?.paid ? '900/day' : '7/day') },
      keyed: { key: byUser(), limits: ({ key }) => fixedWindow(`${key.length}/day`) },
    };
    const { url, service } = await startDashboard({ policies });
    await service.policy('plans').record('ada', 40, { user: { paid: true } });
    const page = await open(`${url}/limits#policy=plans`, AUTH);
    await lookUp(page, 'ada');
    await page.getByText("This key's limits are not known.").waitFor();
    await page.getByText('plans per day: 40 used').waitFor();
    await button(page, 'Override').click();
    expect(await page.getByRole('dialog').innerText()).not.toMatch(/new count|7 per day/);

    await button(page, 'Cancel').click();
    await service.policy('plans').override({ key: 'ada', counts: { plans: 5000 }, for: '1h' });
    await page.getByText('Override for this key').waitFor();
    await act(page, 'Override', { 'For how long': '2h' });
    expect(await outcome(page)).toBe('Overridden for 2 h (plans: 5,000).');

    await page.goto(`${url}/limits#policy=keyed`);
    await lookUp(page, 'ada');
    await page.getByText('0 of 3 used').waitFor();
  });

  it('describes zones, refunds, blocks, queues and IPv6 networks', async () => {
    const daily = ({ user }) => fixedWindow('9/day', { align: 'calendar', timeZone: user.zone });
    const login = { limits: '1/15m', refundIf: () => false, blockFor: '1h', queue: { limit: 3 } };
    const { url, service } = await startDashboard({
      policies: { daily: { key: byUser(), limits: daily }, login },
    });
    await service.policy('daily').tryAcquire('ada', { user: { zone: 'Asia/Tokyo' } });
    await passes(service.policy('login'), 2, '2001:db8:0:1::5');
    const page = await open(`${url}/limits`, AUTH);
    expect(await textOf(region(page, 'login'))).toContain(
      'Rejected most: 2001:db8::/56, 1 time 1 per 15 minutes, per IP address ' +
        'Some calls are refunded, depending on how they end. ' +
        'Up to 3 calls may wait in each process, for up to 30 seconds. ' +
        'A key that goes over a limit is blocked for 1 hour.',
    );
    await link(page, 'login').click();
    await lookUp(page, '2001:db8::/56');
    await page.getByText('Blocked for another 1 h.').waitFor();
    await page.goto(`${url}/limits#policy=daily`);
    await link(page, 'ada').click();
    await page.getByText('9 per day, by the calendar in Asia/Tokyo').waitFor();
  });

  it("finds a typed user again by the log's link, and after a reload", async () => {
    const { url } = await startDashboard({ policies: { users } });
    const page = await open(`${url}/limits#policy=users`, AUTH);
    const heading = page.getByRole('heading', { level: 1, name: 'ada' });
    await lookUp(page, 'ada');
    await act(page, 'Block');
    await outcome(page);
    await page.reload();
    await heading.waitFor();
    const elsewhere = await open(page.url(), AUTH);
    await elsewhere.getByText('typed in another tab').waitFor();
    expect(await elsewhere.getByRole('button').count()).toBe(0);

    await link(page, 'Overrides and log').click();
    await region(page, 'Log').getByRole('link', { name: 'ada' }).click();
    await heading.waitFor();
    await page.getByText('Blocked for another 1 h.').waitFor();
  });

  it('says that it is stale while the app is frozen, and no longer afterwards', async () => {
    const frozen = gate();
    let isFrozen = false;
    const freeze = (_request, _response, next) =>
      isFrozen ? frozen.pass().then(() => next()) : next();
    const { url } = await startDashboard(
      { policies: { users } },
      { configure: (app) => app.use(freeze) },
    );
    const page = await open(`${url}/limits`, AUTH);
    await page.getByText('Memory store').waitFor();
    isFrozen = true;
    // Well before the requests themselves time out.
    await page.locator('header').getByText('Not up to date').waitFor();
    await page.getByText('The app is slow to answer.').waitFor();
    isFrozen = false;
    frozen.open();
    await page.getByText('Memory store').waitFor();
    await page.getByText('The app is slow to answer.').waitFor({ state: 'detached' });
  });

  it('claims no past that the memory store has not seen, and no future when limiting is off', async () => {
    const fresh = await startDashboard({ policies: { users } }, { clock: systemClock });
    const page = await open(`${fresh.url}/limits`, AUTH);
    await page.getByText('No traffic since this process started at').first().waitFor();
    await link(page, 'Overrides and log').click();
    await page.getByText('The log is empty. It is cleared at each restart').waitFor();

    const off = await startDashboard({ policies: { users }, enabled: false });
    const other = await open(`${off.url}/limits`, AUTH);
    await other.getByText('Limiting is turned off').waitFor();
    await link(other, 'users').waitFor();
    expect(await other.locator('main').innerText()).not.toContain('Calls show up');
  });

  it('answers a wrong password in words', async () => {
    const { url } = await startDashboard({ policies: { users } });
    const page = await open(`${url}/limits`, { ...AUTH, password: 'wrong' });
    expect((await page.locator('body').innerText()).trim()).toBe(
      'The user or the password is wrong. Reload the page to sign in.',
    );
  });

  it('leads with the policy in trouble among 40 on a phone, and keeps the place', async () => {
    const names = Array.from({ length: 40 }, (_, n) => `policy-${n}`);
    const { url, service } = await startDashboard({
      policies: Object.fromEntries(names.map((name) => [name, users])),
    });
    await passes(service.policy('policy-33'), 1501, 'a-customer-with-a-long-name@example.com');
    const page = await open(`${url}/limits`, AUTH, { viewport: { width: 360, height: 700 } });
    const first = page.locator('section').first();
    const place = () => page.evaluate('[Math.round(scrollY), document.activeElement.textContent]');
    expect(await textOf(first)).toMatch(/^policy-33 Rejected most: a-customer\S+, 1,500 times/);

    await page.getByLabel('Filter policies').fill('POLICY-3');
    await until(async () => (await page.locator('section').count()) === 11);
    await link(page, 'policy-38').focus();
    await until(async () => (await place())[0] > 0);
    const before = await place();
    await page.keyboard.press('Enter');
    await button(page, 'Override for all').waitFor();
    for (const comeBack of [() => page.goBack(), () => page.reload()]) {
      await comeBack();
      await link(page, 'policy-39').waitFor();
      expect([await place(), await page.locator('section').count()]).toEqual([before, 11]);
    }

    await passes(service.policy('policy-38'), 2000, 'bob');
    await first.getByText('bob').waitFor();
    expect((await place())[1]).toBe('policy-38');
    await link(page, 'policy-33').click();
    const { width } = await region(page, 'Rejected most').locator('td').first().boundingBox();
    expect(width).toBeGreaterThan(110);
  });

  describeWithRedis('after Redis has restarted empty', () => {
    it('has the traffic of a process that nobody was looking at', async () => {
      const server = await startRedis();
      const start = () =>
        startDashboard({ store: patientStore({ url: server.url }), policies: { users } });
      const unwatched = await start();
      await passes(unwatched.service.policy('users'), 8, 'ada');
      await until(async () =>
        (await server.cli('zrange', 'sluice:v1:{0}:board:traffic:entries', '0', '-1')).includes(
          'ada',
        ),
      );
      await server.kill();
      await server.restart();
      const watched = await start();
      await passes(watched.service.policy('users'), 3, 'bob');
      const page = await open(`${watched.url}/limits`, AUTH);
      await page.getByText('Rejected most: ada, 7 times').waitFor();
      await page.getByText('9 rejected').waitFor();
    });
  });
});
