import { Test } from '@nestjs/testing';
import { byUser } from 'nestjs-sluice';
import { ManualClock, overrideRateLimiter } from 'nestjs-sluice/testing';
import { AppModule } from '../../apps/demo/src/app.module.js';
import { dashboardSignIn } from '../../apps/demo/src/operations/dashboard.js';
import { setUp } from '../../apps/demo/src/set-up.js';
import { passes, patientStore, startRedis } from '../support/redis.js';
import { call, closeAfterTest, tally } from '../support/app.js';
import { describeInBrowser } from '../support/browser.js';
import { describeWithRedis } from '../support/redis-server.js';
import { until } from '../support/until.js';
import { AUTH, button, link, startDashboard } from './support.js';

const TIMEOUT_MS = 90_000;

async function startDemo(store) {
  const module = await overrideRateLimiter(Test.createTestingModule({ imports: [AppModule] }), {
    store,
  }).compile();
  const app = closeAfterTest(module.createNestApplication({ logger: false }));
  setUp(app);
  await app.listen(0, '127.0.0.1');
  return app.getUrl();
}

describeInBrowser('the page', (open) => {
  describeWithRedis('on Redis', () => {
    it(
      'says that the server evicts keys, and what that does',
      async () => {
        const server = await startRedis(['maxmemory-policy volatile-lru']);
        const url = await startDemo(patientStore({ url: server.url }));
        const page = await open(`${url}/dashboard`, dashboardSignIn({ get: () => undefined }));
        expect(await page.getByText('maxmemory-policy').textContent()).toMatch(
          /volatile-lru.*resets quotas and lifts bans/,
        );
      },
      TIMEOUT_MS,
    );

    it(
      'finds the client that floods another demo, and raises its limit on both for a minute',
      async () => {
        const server = await startRedis();
        const clock = new ManualClock();
        const flooded = await startDemo(patientStore({ url: server.url, clock }));
        const watched = await startDemo(patientStore({ url: server.url, clock }));
        const statusOn = async (url, from = '127.0.0.7') =>
          (await call(`${url}/products`, { from })).status;
        const page = await open(`${watched}/dashboard`, dashboardSignIn({ get: () => undefined }));
        await page.getByText('Calls show up here').waitFor();

        expect(
          tally(await Promise.all(Array.from({ length: 40 }, () => statusOn(flooded)))),
        ).toEqual({ 200: 5, 429: 35 });
        await link(page, 'catalogue').click();
        const row = page
          .getByRole('region', { name: 'Rejected most' })
          .getByRole('row', { name: '127.0.0.7 5 35' });
        await row.getByRole('link').click();
        await page.getByText('5 of 5 used').waitFor();

        await button(page, 'Override').click();
        await page.getByLabel('catalogue new count').fill('100');
        await page.getByLabel('For how long').fill('1m');
        await page.getByLabel('Why').fill('Nightly import');
        await button(page, 'Confirm').click();
        await page.getByText('5 of 100 used').waitFor();
        expect(await statusOn(watched)).toBe(200);
        await until(async () => (await statusOn(flooded)) === 200);

        await link(page, 'Overrides and log').click();
        const active = page.getByRole('region', { name: 'Active overrides' });
        await active.getByText('Ends in 1 min · by admin · Nightly import').waitFor();
        await clock.advance('59s');
        for (const url of [flooded, watched, flooded, watched, flooded]) {
          expect(await statusOn(url)).toBe(200);
        }
        await clock.advance('1s');
        await active.getByText('None.').waitFor();
        expect([await statusOn(flooded), await statusOn(watched)]).toEqual([429, 429]);
        await page
          .getByRole('region', { name: 'Log' })
          .getByText('Overridden for 1 min (catalogue: 100)')
          .waitFor();
      },
      TIMEOUT_MS,
    );

    it(
      'says when the store is down, and when the app is',
      async () => {
        const server = await startRedis();
        const { url, app } = await startDashboard({
          store: patientStore({ url: server.url }),
          policies: { api: '1/s' },
        });
        const page = await open(`${url}/limits`, AUTH);
        await page.getByText('Redis is up').waitFor();
        await server.kill();
        await page.getByRole('alert').getByText('The store is down.').waitFor();
        app.getHttpServer().close().closeAllConnections();
        await page.getByText('What you see is not up to date.').waitFor();
        expect(await link(page, 'api').isVisible()).toBe(true);
      },
      TIMEOUT_MS,
    );
  });

  it(
    'works by keyboard alone, and keeps a typed key out of its URL',
    async () => {
      const policies = { api: { key: byUser((user) => user.token), limits: '5/hour' } };
      const { url, service } = await startDashboard({ policies }, { adapter: 'fastify' });
      const page = await open(`${url}/limits`, AUTH);
      const tabTo = async (target) => {
        await target.waitFor();
        for (
          let left = 20;
          !(await target.evaluate((element) => element.matches(':focus')));
          left--
        ) {
          if (left === 0) throw new Error(`Tab never reaches ${target}`);
          await page.keyboard.press('Tab');
        }
      };
      const press = async (target) => (await tabTo(target), page.keyboard.press('Enter'));
      const blockedMs = async () => (await service.policy('api').peek('sk_secret')).blockedMs;

      await press(link(page, 'api'));
      await tabTo(page.getByLabel('User id'));
      await page.keyboard.type('sk_secret\n');
      await press(button(page, 'Block'));
      await page.getByRole('dialog').waitFor();
      await page.keyboard.press('Escape');
      await page.getByRole('dialog').waitFor({ state: 'detached' });
      expect(await blockedMs()).toBe(0);

      await page.keyboard.press('Enter');
      await page.getByLabel('For how long').fill('soon');
      await page.keyboard.press('Enter');
      await page.getByRole('alert').getByText('unknown unit "soon"').waitFor();
      await page.getByLabel('For how long').fill('2h');
      await page.keyboard.press('Enter');
      await page.getByText('Blocked for another 2 h.').waitFor();
      await press(button(page, 'Unblock'));
      await press(button(page, 'Confirm'));
      await page.getByRole('status').getByText('Unblocked.').waitFor();
      expect(await blockedMs()).toBe(0);
      expect(page.url()).toMatch(/\/limits#policy=api&typed=[a-z\d]+$/);
      expect(await page.locator('main:focus').count()).toBe(1);
    },
    TIMEOUT_MS,
  );

  it(
    'keeps names, labels and notes as text, and within a phone',
    async () => {
      const markup = `<img src=x onerror=alert(1)>&#/${'W'.repeat(60)}`;
      const policies = {
        [markup]: { key: byUser(), limits: '1/hour', description: markup, label: () => markup },
      };
      const { url, service, api } = await startDashboard({ policies });
      await passes(service.policy(markup), 3);
      await api(`policies/${encodeURIComponent(markup)}/override`, {
        key: 'key',
        counts: { [markup]: 2 },
        for: '1h',
        note: markup,
      });
      const page = await open(`${url}/limits`, AUTH, {
        viewport: { width: 360, height: 700 },
        colorScheme: 'dark',
      });
      const check = async (text) => {
        await page.getByText(text).first().waitFor();
        expect(await page.locator('main').innerText()).toContain(markup);
        expect(await page.locator('img').count()).toBe(0);
        expect(await page.locator('html').evaluate((root) => root.scrollWidth)).toBe(360);
      };
      await check('1 key overridden');
      await link(page, markup).click();
      await check('Rejected most');
      await page.getByRole('table').getByRole('link').first().click();
      await check('Override for this key');
      await link(page, 'Overrides and log').click();
      await check('Active overrides');
    },
    TIMEOUT_MS,
  );

  it(
    'offers no change when it is read-only',
    async () => {
      const { url } = await startDashboard(
        { policies: { api: '5/hour' } },
        { settings: { readOnly: true } },
      );
      const page = await open(`${url}/limits#policy=api&id=ip:192.0.2.1`, AUTH);
      await page.getByText('0 of 5 used').waitFor();
      await page.getByText('(read-only)').waitFor();
      expect(await page.getByRole('button').count()).toBe(0);
    },
    TIMEOUT_MS,
  );
});
