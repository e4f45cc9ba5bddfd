import { Controller, Get } from '@nestjs/common';
import { Cluster } from 'ioredis';
import { Cluster as Cluster5 } from 'ioredis5';
import {
  byUser,
  concurrency,
  EnableRateLimiting,
  fixedWindow,
  shared,
  slidingLog,
  tokenBucket,
} from 'nestjs-sluice';
import { tally } from '../support/app.js';
import { describeWithRedis, startCluster } from '../support/redis-server.js';
import {
  freshPrefix,
  keysOf,
  ownClient,
  passes,
  patientStore,
  remaining,
  serveOn,
  startOn,
} from '../support/redis.js';

@Controller()
class Orders {
  @Get()
  @EnableRateLimiting(['all', 'user'])
  list() {}
}

const USERS = ['}', '{', '{}', '}{', '{a}', 'a{b}c', '{{a}}', ...'abcdefghijklm'];

describeWithRedis('a Cluster', () => {
  let cluster;
  beforeAll(async () => (cluster = await startCluster()));
  afterAll(() => cluster.stop());

  describe.each([
    ['ioredis 6', Cluster],
    ['ioredis 5', Cluster5],
  ])('on %s', (_, Client) => {
    const storeOn = (prefix, options) =>
      patientStore({ prefix, client: ownClient(new Client(cluster.nodes, options)) });

    it('takes a burst as its very first calls', async () => {
      const app = await startOn(storeOn(freshPrefix()), { test: '2/day' });
      const leases = await Promise.all(
        [...USERS, ...USERS, ...USERS].map((user) => app.limiter().tryAcquire(user)),
      );
      expect(app.storeLog()).toEqual([]);
      expect(tally(leases.map((lease) => lease.acquired))).toEqual({ true: 40, false: 20 });
    });

    it('decides a shared and a user policy together, whatever braces the keys have', async () => {
      const prefix = freshPrefix();
      const app = await serveOn(
        storeOn(prefix, { redisOptions: { keyPrefix: 'app:' } }),
        {
          all: {
            key: shared(),
            limits: [fixedWindow('21/day'), tokenBucket('21/week'), concurrency(50)],
          },
          user: { key: byUser(), limits: [slidingLog('1/day'), '1/week'] },
        },
        {
          controllers: [Orders],
          configure: (nest) =>
            nest.use((request, _response, next) => {
              request.user = { id: request.headers.user };
              next();
            }),
        },
      );
      const statusFor = async (user) => (await app.send('/', { headers: { user } })).status;

      for (const user of USERS) {
        expect([await statusFor(user), await statusFor(user)]).toEqual([200, 429]);
      }
      const { quotas } = await app.limiter('all').peek();
      expect(quotas.map((quota) => quota.remaining)).toEqual([1, 1, 50]);
      expect([await statusFor('last'), await statusFor('too late')]).toEqual([200, 429]);
      expect(await remaining(app.limiter('user'), 'too late')).toBe(1);

      expect(app.storeLog()).toEqual([]);
      for (const server of cluster.servers) {
        expect(await keysOf(server)).toContainEqual(expect.stringMatching(`^app:${prefix}v1:`));
      }
    });
  });

  it('is found again after all its nodes have restarted', async () => {
    const startWith = (Client) =>
      startOn(
        patientStore({
          prefix: freshPrefix(),
          client: new Client(cluster.nodes, { lazyConnect: true }),
        }),
        { test: '2/day' },
      );
    const apps = [await startWith(Cluster), await startWith(Cluster5)];
    await Promise.all(cluster.servers.map((server) => server.kill()));
    for (const app of apps) expect(await passes(app.limiter(), 3)).toEqual([true, true, false]);

    await Promise.all(cluster.servers.map((server) => server.restart()));

    for (const app of apps) {
      await app.recovered();
      expect(await app.limiter().peek('key')).toMatchObject({ remaining: 0, degraded: false });
    }
  });
});
