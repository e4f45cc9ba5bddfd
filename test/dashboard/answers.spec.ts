import { jest } from '@jest/globals';
import { byUser, concurrency, fixedWindow } from 'nestjs-sluice';
import { describeInBrowser } from '../support/browser.js';
import { describeWithRedis } from '../support/redis-server.js';
import { passes, patientStore, startRedis } from '../support/redis.js';
import { gate, until } from '../support/until.js';
import { act, AUTH, button, link, lookUp, outcome, region, startDashboard } from './support.js';

jest.setTimeout(90_000);

const users = { key: byUser(), limits: fixedWindow('5/hour') };
const tokens = { key: byUser((user) => user.token), limits: fixedWindow('1/hour') };

describeInBrowser("a change's answer", (open) => {
  async function openKey({ url }, policy, key) {
    const page = await open(`${url}/limits#policy=${policy}`, AUTH);
    await lookUp(page, key);
    return page;
  }

  it('says that a longer block stays, and how to replace it', async () => {
    const app = await startDashboard({ policies: { users } });
    await app.service.policy('users').block('ada', '7d');
    const page = await openKey(app, 'users', 'ada');
    await act(page, 'Block', { 'For how long': '1m' });
    const answer =
      'Nothing changed: the longer block of 7 d stays. To shorten it, unblock the key and then block it again.';
    expect(await outcome(page)).toBe(answer);
    await link(page, 'Overrides and log').click();
    await region(page, 'Log').getByText(answer).waitFor();
  });

  it('tells a pause from a block, and says that shadow may let a blocked key pass', async () => {
    const trial = { ...users, shadow: ({ user }) => !user?.paid };
    const { api, service } = await startDashboard({ policies: { users, trial } });
    const block = async (policy) =>
      (await api(`policies/${policy}/block`, { key: 'ada', for: '1m' })).message;
    await service.policy('users').pause('ada', '1h');
    expect(await block('users')).toMatch(/^Nothing changed: the longer pause of 1 h stays/);
    expect(await block('trial')).toBe('Blocked for 1 min. Calls that are in shadow still pass.');
    await service.policy('trial').unblock('ada');
    await service.policy('trial').override({ shadow: false, for: '1h' });
    expect(await block('trial')).toBe('Blocked for 1 min.');
  });

  it('says that a reset frees no concurrency permit', async () => {
    const { api } = await startDashboard({ policies: { slots: concurrency(1) } });
    const { message } = await api('policies/slots/reset', { key: '192.0.2.1' });
    expect(message).toContain('Calls that are running keep any permits');
  });

  it("ends no override that has ended already, nor a colleague's", async () => {
    const app = await startDashboard({ policies: { users } });
    const limiter = app.service.policy('users');
    await limiter.override({ scale: 2, for: '1h' });
    const page = await open(`${app.url}/limits#policy=users`, AUTH);
    await button(page, 'End now').click();
    await app.api('policies/users/override', { scale: 3, for: '1h' });
    await button(page, 'Confirm').click();
    expect(await outcome(page)).toBe(
      'Nothing changed: ada has made another override since (all limits × 3), which stays.',
    );
    expect(await limiter.overrides()).toMatchObject([{ scale: 3 }]);

    await page.getByText('all limits × 3. Ends in').waitFor();
    await button(page, 'End now').click();
    await app.clock.advance('1h');
    await button(page, 'Confirm').click();
    await page.getByRole('status').getByText('the override had ended already').waitFor();
    expect((await app.api('changes')).log.map(({ reach }) => reach)).toEqual([
      'unchanged',
      'unchanged',
      'everywhere',
    ]);
  });

  it('is in view below a long list, where a reload keeps the focus in its own row', async () => {
    const app = await startDashboard({ policies: { users } });
    for (let n = 0; n < 40; n++) {
      await app.service.policy('users').override({ key: `user ${n}`, scale: 2, for: '1h' });
    }
    const page = await open(`${app.url}/limits#changes`, AUTH);
    const end = button(page.getByRole('listitem').filter({ hasText: 'user 0 under' }), 'End now');
    await end.focus();
    await page.reload();
    await end.waitFor();
    await page.keyboard.press('Enter');
    await button(page, 'Confirm').click();
    await page.getByRole('status').getByText('user 0 under users').waitFor();
    await until(async () => (await page.getByRole('status').boundingBox()).y > -1);
  });

  it('is shown though the dialog was closed during a slow save', async () => {
    const slow = gate();
    const delay = ({ url }, _, next) =>
      url.endsWith('/block') ? slow.pass().then(() => next()) : next();
    const app = await startDashboard({ policies: { users } }, { configure: (it) => it.use(delay) });
    const page = await openKey(app, 'users', 'ada');
    await act(page, 'Block');
    await page.getByText("can't be called back").waitFor();
    await button(page, 'Close').click();
    slow.open();
    expect(await outcome(page)).toBe('Blocked for 1 h.');
  });

  it("names a mistake in the dialog's own words", async () => {
    const app = await startDashboard({ policies: { users } });
    const page = await open(`${app.url}/limits#policy=users`, AUTH);
    const alert = page.getByRole('dialog').getByRole('alert');
    await act(page, 'Override for all');
    await alert.getByText('Enter a count or a scale, or pick a mode.').waitFor();
    await page.getByLabel('users new count').fill('1,000,000');
    await page.getByLabel('For how long').fill(' ');
    await button(page, 'Confirm').click();
    await alert.getByText('Say for how long').waitFor();
    await page.getByLabel('For how long').fill('1h');
    await button(page, 'Confirm').click();
    expect(await outcome(page)).toBe('Overridden for 1 h (users: 1,000,000).');
    await page.getByText('1,000,000 per hour, per user').waitFor();
    await page.getByText('Without the override: 5 per hour, per user').waitFor();
  });

  describeWithRedis('in an outage', () => {
    async function startTwo() {
      const server = await startRedis();
      const start = () =>
        startDashboard({ store: patientStore({ url: server.url }), policies: { users, tokens } });
      const [here, other] = [await start(), await start()];
      const setScripts = (right) => server.cli('acl', 'setuser', 'default', right);
      const areUp = async (isUp) => {
        for (const { api } of [here, other]) {
          await until(async () => (await api('status')).isStoreUp === isUp);
        }
      };
      const fail = () => setScripts('-@scripting').then(() => areUp(false));
      const recover = () => setScripts('+@all').then(() => areUp(true));
      return { here, other, fail, recover };
    }

    it("says where a block on another process's caller holds, until Redis is back", async () => {
      const { here, other, fail, recover } = await startTwo();
      await passes(other.service.policy('users'), 6, 'ada');
      await passes(other.service.policy('tokens'), 2, 'sk_secret');
      await other.api('status');
      const page = await open(`${here.url}/limits`, AUTH);
      await link(page, 'ada').click();
      await page.getByText('5 of 5 used').waitFor();
      await fail();

      await act(page, 'Block');
      expect(await outcome(page)).toMatch(/^Blocked for 1 h\. .* holds in one process only\./);
      expect((await here.service.policy('users').tryAcquire('ada')).reason).toBe('blocked');

      await link(page, 'Policies').click();
      await region(page, 'tokens').getByRole('link', { name: '#' }).click();
      await act(page, 'Block');
      expect(await outcome(page)).toMatch(/^At first this holds nowhere: .* only the digest/);

      await recover();
      await page.getByRole('status').locator('p').waitFor({ state: 'detached' });
      await page.getByText('The store is down.').waitFor({ state: 'detached' });
      expect((await other.service.policy('tokens').tryAcquire('sk_secret')).reason).toBe('blocked');
    });

    it('warns that the later of two changes may not win, and a later reset does', async () => {
      const { here, other, fail, recover } = await startTwo();
      await fail();
      await other.api('policies/users/block', { key: 'ada', for: '7d' });
      const page = await openKey(here, 'users', 'ada');
      await act(page, 'Reset');
      expect(await outcome(page)).toContain('the later change may not win');
      await recover();
      expect((await other.service.policy('users').peek('ada')).blockedMs).toBe(0);
    });
  });
});
