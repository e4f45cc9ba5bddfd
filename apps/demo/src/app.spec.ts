import { Test } from '@nestjs/testing';
import { io } from 'socket.io-client';
import { MemoryStore, RateLimiterService } from 'nestjs-sluice';
import { ManualClock, overrideRateLimiter } from 'nestjs-sluice/testing';
import { call, closeAfterTest, tally } from '../../../test/support/app.js';
import { until } from '../../../test/support/until.js';
import { AppModule } from './app.module.js';
import { setUp } from './set-up.js';

process.env.REPORT_MS = '1000';

let app, url, clock;
const send = (path, init) => call(url + path, init);
const as = (account) => ({ headers: { authorization: `Bearer ${account}-token` } });
const statuses = async (times, request) =>
  tally((await Promise.all(Array.from({ length: times }, request))).map(({ status }) => status));
const usage = async (account) =>
  Object.fromEntries(
    (await send('/usage', as(account))).body.quotas.map(({ name, remaining }) => [name, remaining]),
  );

beforeEach(async () => {
  const store = new MemoryStore({ clock: (clock = new ManualClock()) });
  const module = await overrideRateLimiter(Test.createTestingModule({ imports: [AppModule] }), {
    store,
  }).compile();
  app = closeAfterTest(module.createNestApplication({ logger: false }));
  setUp(app);
  await app.listen(0, '127.0.0.1');
  url = await app.getUrl();
});

it('limits the catalogue by address and payments by user, and counts both for Prometheus', async () => {
  expect(await statuses(6, () => send('/products'))).toEqual({ 200: 5, 429: 1 });
  expect(await statuses(4, () => send('/payments', { method: 'POST', ...as('pro') }))).toEqual({
    201: 3,
    429: 1,
  });
  expect((await send('/payments', { method: 'POST' })).status).toBe(401);
  expect((await send('/metrics')).body).toContain(
    'sluice_requests_total{policy="catalogue",result="limit"} 1',
  );
  expect((await send('/health')).body.info).toEqual({ rateLimiter: { status: 'up', store: 'up' } });
});

it('counts failed logins by account and address, and by address alone', async () => {
  const login = (account, password) => send('/login', { body: { account, password } });
  for (let n = 0; n < 25; n++) {
    expect((await login('free', 'demo')).body).toEqual({ token: 'free-token' });
  }
  expect(await statuses(7, () => login('free', 'guess'))).toEqual({ 401: 5, 429: 2 });
  expect((await login(' FREE', 'demo')).body.reason).toBe('blocked');
  expect((await login({ not: 'text' }, 'guess')).status).toBe(401);
  expect(await statuses(20, (_, n) => login(`other${n}`, 'guess'))).toEqual({ 401: 14, 429: 6 });
});

it('locks a repeat offender out for twice as long each time, however large each burst', async () => {
  const guess = () => send('/login', { body: { account: 'free', password: 'guess' } });
  const bans = [];
  for (let round = 0; round < 3; round++) {
    for (let n = 0; n < 5; n++) await guess();
    const answers = await Promise.all(Array.from({ length: 10 }, guess));
    bans.push(...new Set(answers.map(({ body }) => body.retryAfter / 60)));
    await clock.advance('2h');
  }
  expect(bans).toEqual([15, 30, 60]);
});

it('runs one export for each tenant, with a short queue', async () => {
  const [north, south] = await Promise.all([
    statuses(4, () => send('/reports/sales', as('free'))),
    statuses(1, () => send('/reports/sales', as('pro'))),
  ]);
  expect([north, south]).toEqual([{ 200: 3, 429: 1 }, { 200: 1 }]);
});

it("lets a paying user pass a free one's backlog of charts", async () => {
  const charts = app.get(RateLimiterService).policy('charts');
  const holder = await charts.acquire('', { user: { plan: 'free', tenant: 'west' } });
  const answers = [];
  const requests = [];
  for (const account of ['free', 'free', 'pro']) {
    requests.push(send('/reports/chart', as(account)).then(({ body }) => answers.push(body)));
    await until(() => charts.statistics().queued === requests.length);
  }
  holder.release();
  await Promise.all(requests);
  expect(answers.join('')).toBe('A chart for pro\nA chart for free\nA chart for free\n');
});

it('reserves tokens for a stream, settles them, and shares the budget with the chat', async () => {
  const long = send(`/generate?prompt=${'word+'.repeat(150)}`, as('pro'));
  await long.started;
  expect(await usage('pro')).toEqual({
    requests: 59,
    input: 49_850,
    output: 19_800,
    monthly: 1_999_800,
    streams: 4,
  });
  long.leave();
  await until(async () => (await usage('pro')).output > 19_800);

  expect((await send('/generate?prompt=Hello', as('free'))).body.match(/^data: /gm)).toHaveLength(
    16,
  );
  const socket = io(url, { auth: { token: 'free-token' }, transports: ['websocket'] });
  expect(await socket.emitWithAck('ask', 'Hello')).toMatch(/^Hello A sluice/);
  socket.close();
  expect(await usage('free')).toEqual({
    requests: 3,
    input: 998,
    output: 468,
    monthly: 9968,
    streams: 1,
  });
  await until(() => app.get(RateLimiterService).policy('generation').statistics().held === 0);
});

it('documents a 429 on all routes but the operational ones', async () => {
  const { paths } = (await send('/docs-json')).body;
  const unlimited = Object.keys(paths).filter(
    (path) => !Object.values(paths[path])[0].responses[429],
  );
  expect(unlimited).toEqual(['/health', '/metrics']);
});
