import { readdirSync, readFileSync } from 'node:fs';
import { addModule, buildPackage, removePackage, startWorker } from '../support/worker.js';
import { call } from '../support/app.js';
import { hasRedis } from '../support/redis-server.js';
import { startRedis } from '../support/redis.js';

// One set of controllers, with the throttler's own decorators, runs on the real throttler and on
// `fromThrottler`, each in a process of its own.

const read = (path) => readFileSync(new URL(path, import.meta.url), 'utf8');

beforeAll(async () => {
  await buildPackage();
  for (const name of readdirSync(new URL('app', import.meta.url))) {
    addModule(name.replace('.ts', '.js'), read(`app/${name}`));
  }
}, 120_000);
afterAll(removePackage);

/** Gives a function that takes steps on both apps: a path, a GraphQL query, or milliseconds to pass. */
async function startBoth(setup) {
  const start = async (file) => {
    const { ask } = await startWorker(setup, {}, file);
    const url = await ask('url');
    return async (steps, init) => {
      const answers = [];
      for (const step of steps) {
        if (typeof step === 'number') await ask('advance', step);
        else {
          const body = step.startsWith('{') ? { query: step } : undefined;
          answers.push(seen(await call(url + (body ? '/graphql' : step), { ...init, body })));
        }
      }
      return answers;
    };
  };
  const apps = await Promise.all(['on-throttler.js', 'on-sluice.js'].map(start));
  return (steps, init = undefined) => Promise.all(apps.map((take) => take(steps, init)));
}

function seen({ status, headers, body }) {
  const limiting = Object.entries(headers).filter(([name]) => /ratelimit|retry/.test(name));
  return { status, body, ...Object.fromEntries(limiting) };
}

const times = (count, step) => Array(count).fill(step);
const statusesOf = (answers) => answers.map(({ status }) => status).join(' ');

/** Expects the same answers, and gives them. */
const agreeing =
  (take) =>
  async (...args) => {
    const [theirs, ours] = await take(...args);
    expect(ours).toEqual(theirs);
    return ours;
  };

const SETUPS = [
  ['memory', 'express'],
  ['memory', 'fastify'],
  ...(hasRedis ? [['Redis', 'express']] : []),
];

describe.each(SETUPS)('fromThrottler beside the throttler, in %s on %s', (storage, adapter) => {
  const isRedis = storage === 'Redis';
  const start = async (options) =>
    startBoth({ adapter, options, redisUrl: isRedis ? (await startRedis()).url : undefined });

  it('answers alike under the default throttler, its overrides and skips', async () => {
    const same = agreeing(await start('list'));
    const statuses = async (...args) => statusesOf(await same(...args));

    const plain = await same([
      '/plain',
      7000,
      ...times(3, '/plain'),
      52_000,
      '/plain',
      8000,
      '/plain',
    ]);
    expect(statusesOf(plain)).toBe('200 200 200 429 429 200');
    expect(plain[1]).toMatchObject({ 'x-ratelimit-remaining': '1', 'x-ratelimit-reset': '53' });
    expect(plain[3]).toEqual({
      status: 429,
      body: { statusCode: 429, message: 'ThrottlerException: Too Many Requests' },
      'retry-after': '60',
    });
    expect(await statuses(times(4, '/other'))).toBe('200 200 200 429');
    expect(await statuses(['/other'], { from: '127.0.0.2' })).toBe('200');
    expect(await statuses(['/tight', 4000, '/tight', 5000, '/tight', 5000, '/tight'])).toBe(
      '200 429 429 200',
    );
    expect(
      await statuses(['/long-block', '/long-block', 9000, '/long-block', 81_000, '/long-block']),
    ).toBe('200 429 429 200');
    // The Redis storage fails on a block of 0.
    if (!isRedis) {
      expect(await statuses(['/no-block', 4000, '/no-block', 6000, '/no-block'])).toBe(
        '200 429 200',
      );
    }
    for (const path of ['/skip-default', '/skip-all', '/skipped/a', '/skipped/c']) {
      expect(await statuses(times(4, path))).toBe('200 200 200 200');
    }
    expect(await statuses(times(4, '/skipped/b'))).toBe('200 200 200 429');

    expect(await statuses(['/class/a', '/class/b', '/heir/a', '/class/a'])).toBe('200 200 200 429');
    expect((await same(times(3, '/class/two')))[2]).toMatchObject({ 'retry-after': '10' });
    expect((await same(times(2, '/only-limit')))[1]).toMatchObject({ 'retry-after': '60' });
    expect(await statuses(times(4, '/no-values'))).toBe('200 200 200 429');
    expect(await statuses(['/pooled/a', '/pooled/b', '/pooled/b'])).toBe('200 200 429');
    for (const team of ['red', 'blue']) {
      expect(await statuses(times(2, '/team'), { headers: { team } })).toBe('200 429');
    }

    const fields = await same(['{ tight }', '{ tight }', '{ plain }', '{ free }']);
    expect(fields[0]['x-ratelimit-limit']).toBe('1');
    expect(fields[1]).toMatchObject({
      'retry-after': '10',
      body: { errors: [{ path: ['tight'] }] },
    });
  });

  it("runs the options' functions, which read the user", async () => {
    const same = agreeing(await start('functions'));
    const statuses = async (steps, headers) => statusesOf(await same(steps, { headers }));
    expect(await statuses(times(5, '/plain'), { user: 'pro' })).toBe('200 200 200 200 429');
    expect((await same(times(3, '/plain'), { headers: { user: 'ann' } }))[2].body.message).toBe(
      'ann has 2 in 60000 ms. Wait 60 s.',
    );
    const twice = times(2, '/tight');
    expect(await statuses(twice, { user: 'bob' })).toBe('200 429');
    expect(await statuses(twice, { user: 'bob', 'user-agent': 'GoogleBot/2' })).toBe('200 200');
    expect(await statuses(twice, { user: 'admin' })).toBe('200 200');
    expect(await statuses(twice, { user: 'nobody' })).toBe('401 401');
    for (const user of ['ann', 'bob']) await statuses(times(2, '{ tight }'), { user });
  });

  it('shares a generated key between routes, also with a route of another limit', async () => {
    const answers = await agreeing(await start('generated'))([
      '/plain',
      '/other',
      '/tight',
      '/plain',
    ]);
    expect([statusesOf(answers), answers[2].body.message]).toEqual([
      '200 200 429 429',
      'Slow down',
    ]);
  });

  it('answers alike under named throttlers, but for what the guide lists', async () => {
    const take = await start('named');
    const same = agreeing(take);
    expect((await same([...times(3, '/plain'), '{ plain }']))[2]).toMatchObject({
      'x-ratelimit-remaining': '0',
      'x-ratelimit-remaining-short': '2',
    });
    await same([
      ...times(4, '/skip-short'),
      ...times(5, '/skip-default'),
      ...times(6, '/skip-all'),
    ]);
    await same([...times(2, '/both'), '/class/short']);

    /** What ours has of the last answer that the throttler's has not. */
    const difference = async (steps, init?) => {
      const [theirs, ours] = (await take(steps, init)).map((answers) => answers.at(-1));
      const names = Object.keys({ ...theirs, ...ours });
      const differing = names.filter(
        (name) => JSON.stringify(ours[name]) !== JSON.stringify(theirs[name]),
      );
      return Object.fromEntries(differing.map((name) => [name, [theirs[name], ours[name]]]));
    };
    expect(await difference(['/both'])).toEqual({ 'retry-after': [undefined, '5'] });
    expect(await difference(['/plain'])).toEqual({ 'x-ratelimit-remaining-short': ['1', '2'] });
    expect(await difference(['/other', 1000, '/other', 1000, '/other'])).toEqual(
      isRedis ? {} : { 'x-ratelimit-reset-short': ['2', '1'] },
    );
    expect(await difference(['/short-block', '/short-block', 2000, '/short-block'])).toMatchObject(
      isRedis ? { 'retry-after': ['1', '8'] } : { status: [200, 429] },
    );
    // A call during a block counts toward the Redis storage's next window.
    expect(
      await difference(['/tight', 5000, '/tight', 6000, '/tight', 4000, '/tight']),
    ).toMatchObject(isRedis ? { status: [429, 200] } : {});
    const refused = await difference(times(4, '/only-limit'), { headers: { user: 'nobody' } });
    expect(refused).toMatchObject({ status: [401, 429] });
  });
});
