import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { startRedis, traffic } from '../support/redis.js';
import { buildPackage, removePackage, startWorker } from '../support/worker.js';
import { call } from '../support/app.js';
import { describeWithRedis, PERSISTENT } from '../support/redis-server.js';
import { until } from '../support/until.js';

const MONTHLY = 100_000;
const subscribedAt = new Date(Date.now() - 100 * 86_400_000).toISOString();
const userOf = (n) => ({ key: `k${n % 4}`, project: `p${n % 2}`, organisation: 'o', subscribedAt });

describeWithRedis('a paid API on two processes', () => {
  beforeAll(buildPackage, 120_000);
  afterAll(removePackage);

  it('bills what its handlers used, through a deploy and an outage, and mails once', async () => {
    const server = await startRedis(PERSISTENT);
    const books = join(server.folder, 'books.txt');
    const entries = (kind) =>
      [...readFileSync(books, 'utf8').matchAll(RegExp(`${kind} (\\d+)`, 'g'))].map(([, n]) => +n);
    const used = () => entries('used').reduce((sum, amount) => sum + amount, 0);
    const start = async () => {
      const worker = await startWorker(
        { url: server.url, books, monthly: MONTHLY },
        {},
        'billing.js',
      );
      return { ...worker, url: await worker.ask('url') };
    };
    const workers = await Promise.all([start(), start()]);
    let size = 1;
    const load = traffic((n) => {
      const output = size * (1 + (n % 7));
      const body = {
        user: userOf(n),
        input: 9,
        maxTokens: 4 * size,
        output,
        isInvalid: n % 11 === 0,
      };
      const request = call(workers[n % 2].url, { body });
      if (n % 5 === 0) setTimeout(request.leave, n % 40);
      return request;
    }, 10);

    await load.more(40);
    for (const at of [0, 1]) {
      const old = workers[at];
      workers[at] = await start();
      expect(await old.close()).toBe(0);
    }
    await load.more(40);
    await server.kill();
    await load.more(80);
    await server.restart();
    const peekAll = () => Promise.all(workers.map(({ ask }) => ask('peek', userOf(0))));
    await until(async () => (await peekAll()).every(({ degraded }) => !degraded));
    expect(entries('mail')).toEqual([]);
    size = 100;
    await until(() => used() > 0.85 * MONTHLY);
    await load.stop();
    for (const worker of workers) expect(await worker.close()).toBe(0);

    const { quotas } = await (await start()).ask('peek', userOf(0));
    expect(quotas.at(-1)).toMatchObject({ name: 'plan', used: used() });
    expect(entries('mail').map((amount) => amount >= 0.8 * MONTHLY)).toEqual([true]);
  }, 120_000);
});
