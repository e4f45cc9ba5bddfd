import { execFileSync } from 'node:child_process';
import { mkdtempSync, rmSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { setTimeout } from 'node:timers/promises';
import {
  concurrency,
  fixedWindow,
  leakyBucket,
  slidingLog,
  slidingWindow,
  tokenBucket,
} from 'nestjs-sluice';
import {
  describeWithRedis,
  freePort,
  startCluster,
  startSentinel,
} from '../support/redis-server.js';
import {
  afterTest,
  forThisTest,
  keysOf,
  passes,
  patientStore,
  remaining,
  SHORT_TIMEOUT,
  startOn,
  startRedis,
} from '../support/redis.js';
import { buildPackage, removePackage, startWorker } from '../support/worker.js';

const sum = (numbers) => numbers.reduce((total, each) => total + each, 0);

function createCertificate() {
  const folder = mkdtempSync(join(tmpdir(), 'sluice-tls-'));
  afterTest(() => rmSync(folder, { recursive: true }));
  const [key, certificate] = [join(folder, 'key.pem'), join(folder, 'certificate.pem')];
  const request =
    'req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -days 1 ' +
    '-subj /CN=test -addext subjectAltName=IP:127.0.0.1';
  execFileSync('openssl', [...request.split(' '), '-keyout', key, '-out', certificate], {
    stdio: 'pipe',
  });
  return { key, certificate };
}

describeWithRedis('separate processes', () => {
  beforeAll(buildPackage, 120_000);
  afterAll(removePackage);

  it('share every algorithm’s limit exactly, four at a time', async () => {
    const server = await startRedis();
    const thousands = {
      fixed: fixedWindow('1000/day'),
      sliding: slidingWindow('1000/day'),
      log: slidingLog('1000/day'),
      bucket: tokenBucket('1000/day'),
      concurrent: concurrency(1000),
    };
    const policies = { ...thousands, leaky: leakyBucket('1/100ms', { capacity: 11 }) };
    const setup = { store: { url: server.url, timeout: '20s' }, policies };
    const workers = await Promise.all([1, 2, 3, 4].map(() => startWorker(setup)));
    const askAll = (...command) => Promise.all(workers.map((worker) => worker.ask(...command)));

    for (const policy of Object.keys(thousands)) {
      expect([policy, sum(await askAll('take', policy, 750))]).toEqual([policy, 1000]);
    }

    // A busy process may start late, but the nth start is never before the nth turn.
    const begin = Date.now();
    const starts = (await askAll('pace', 'leaky', 3)).flat().sort();
    expect(starts).toHaveLength(12);
    starts.forEach((start, n) => expect(start - begin).toBeGreaterThanOrEqual(n * 100 - 2));
  }, 60_000);

  it('share a bucket though their clocks differ by 10 s', async () => {
    const server = await startRedis();
    const store = { url: server.url, timeout: '20s' };
    const policies = { test: tokenBucket('1/8s', { burst: 4 }) };
    const [slow, fast] = await Promise.all(
      [0, 10_000].map((clockSkewMs) => startWorker({ store, policies, clockSkewMs })),
    );
    const taken = [];
    for (const worker of [slow, fast, slow, fast]) taken.push(await worker.ask('take', 'test', 3));
    expect(taken).toEqual([3, 1, 0, 0]);
  });

  it('keep a permit while they live, and lose it within leaseTtl of being killed', async () => {
    const server = await startRedis();
    const policies = { test: concurrency(1) };
    const store = { url: server.url, timeout: '20s', leaseTtl: '1s' };
    const holder = await startWorker({ store, policies });
    const limiter = (await startOn(patientStore(store), policies)).limiter();
    expect(await holder.ask('take', 'test', 1)).toBe(1);

    for (const end = Date.now() + 4000; Date.now() < end; await setTimeout(50)) {
      expect(await remaining(limiter)).toBe(0);
    }
    await holder.kill();

    await setTimeout(1020);
    expect(await passes(limiter, 1)).toEqual([true]);
  });

  it('connect by a rediss:// URL with a password and a database, if they trust the server', async () => {
    const { key, certificate } = createCertificate();
    const port = await freePort();
    const server = await startRedis([
      `tls-port ${port}`,
      `tls-cert-file ${certificate}`,
      `tls-key-file ${key}`,
      'tls-auth-clients no',
      'requirepass p@ss/word',
    ]);
    const store = { url: `rediss://:p%40ss%2Fword@127.0.0.1:${port}/3`, timeout: '20s' };
    const policies = { test: { limits: '2/day', onStoreFailure: 'reject' } };

    const worker = await startWorker({ store, policies }, { NODE_EXTRA_CA_CERTS: certificate });
    expect(await worker.ask('take', 'test', 3)).toBe(2);
    expect(await keysOf(server, '-a', 'p@ss/word', '-n', 3)).toHaveLength(1);

    const distrustful = await startOn(patientStore(store), policies);
    expect(distrustful.storeLog()).toEqual([expect.stringMatching(/self.signed/)]);
  });

  describe('exit by themselves after app.close()', () => {
    const policies = { test: ['5/day', concurrency(1)] };
    const store = { timeout: SHORT_TIMEOUT };

    /** On each ioredis version, a worker that holds a permit meets a fault and closes. */
    async function expectExit(client, fault) {
      const workers = await Promise.all(
        ['ioredis', 'ioredis5'].map((name) =>
          startWorker({
            store: { ...store, prefix: name },
            policies,
            client: { ...client, package: name },
          }),
        ),
      );
      await Promise.all(workers.map((worker) => worker.ask('take', 'test', 1)));
      await fault();
      await Promise.all(workers.map((worker) => worker.ask('take', 'test', 1)));
      expect(await Promise.all(workers.map((worker) => worker.close()))).toEqual([0, 0]);
    }

    it('and give their permits back', async () => {
      const server = await startRedis();
      const worker = await startWorker({ store: { url: server.url, timeout: '20s' }, policies });
      await worker.ask('take', 'test', 1);
      expect(await keysOf(server)).toHaveLength(2);
      expect(await worker.close()).toBe(0);
      expect(await keysOf(server)).toHaveLength(1);
    });

    it.each(['kill', 'freeze'])('after Redis’s %s', async (fault) => {
      const server = await startRedis();
      await expectExit({ options: { host: '127.0.0.1', port: server.port } }, () =>
        server[fault](),
      );
    });

    it('when Sentinel and its servers are gone', async () => {
      const { options, stop } = await forThisTest(startSentinel());
      await expectExit({ options }, stop);
    });

    it('through Sentinel, with a reservation still open', async () => {
      const { options } = await forThisTest(startSentinel());
      const worker = await startWorker({
        store,
        policies: { test: { limits: '5000/day', reserve: 100 } },
        client: { options, package: 'ioredis' },
      });
      expect(await worker.ask('take', 'test', 1)).toBe(1);
      expect(await worker.close()).toBe(0);
    });

    it('when a whole Cluster is gone', async () => {
      const { nodes, stop } = await forThisTest(startCluster());
      await expectExit({ nodes }, stop);
    });
  });
});
