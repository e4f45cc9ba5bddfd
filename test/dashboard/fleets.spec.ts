import { jest } from '@jest/globals';
import { Cluster, Redis } from 'ioredis';
import { byUser } from 'nestjs-sluice';
import { ADAPTERS } from '../support/app.js';
import { describeWithRedis, startCluster, startSentinel } from '../support/redis-server.js';
import { forThisTest, ownClient, passes, patientStore, startRedis } from '../support/redis.js';
import { until } from '../support/until.js';
import { startDashboard } from './support.js';

jest.setTimeout(60_000);

const policies = { users: { key: byUser(), limits: '1/hour' } };
const TRAFFIC = 'sluice:v1:{0}:board:traffic:entries';
const hasReported = (server, label) =>
  until(async () => (await server.cli('zrange', TRAFFIC, '0', '-1')).includes(label));

describeWithRedis('the dashboards of a fleet', () => {
  it.each(ADAPTERS)('tell two operators apart by an auth function, on %s', async (adapter) => {
    const server = await startRedis();
    const auth = async ({ headers }) => ({ s1: 'Ada', s2: 'Grace' })[headers.cookie] ?? false;
    const start = () =>
      startDashboard(
        { store: patientStore({ url: server.url }), policies },
        { adapter, settings: { auth } },
      );
    const [one, other] = [await start(), await start()];
    const ada = async (path, body) => (await one.ask(path, body, { cookie: 's1' })).body;
    const grace = async (path, body) => (await other.ask(path, body, { cookie: 's2' })).body;
    expect([(await ada('status')).operator, (await grace('status')).operator]).toEqual([
      'Ada',
      'Grace',
    ]);
    expect((await one.ask('status', undefined, { cookie: 's3' })).status).toBe(403);

    await ada('policies/users/override', { key: 'bob', scale: 2, for: '1h', seen: null });
    const [seen] = (await ada('changes')).overrides;
    const raise = { key: 'bob', scale: 5, for: '2h' };
    expect((await grace('policies/users/override', { ...raise, seen: null })).reach).toBe(
      'unchanged',
    );
    expect(await grace('policies/users/override', { ...raise, seen })).toEqual({
      reach: 'everywhere',
      message: 'Overridden for 2 h (all limits × 5). This holds in every process.',
    });
    expect((await ada('policies/users/clear-override', { key: 'bob', seen })).message).toMatch(
      /^Nothing changed: Grace has made another override/,
    );
    const { overrides, log } = await ada('changes');
    expect(overrides).toMatchObject([{ by: 'Grace', scale: 5, label: 'bob' }]);
    expect(log.map(({ by, reach }) => `${by} ${reach}`).sort()).toEqual([
      'Ada everywhere',
      'Ada unchanged',
      'Grace everywhere',
      'Grace unchanged',
    ]);
  });

  it('put back what a Sentinel failover has lost, with no page open', async () => {
    const { master, replica, options, switched } = await forThisTest(startSentinel());
    const start = () =>
      startDashboard({
        store: patientStore({ client: ownClient(new Redis({ ...options, lazyConnect: true })) }),
        policies,
      });
    const unwatched = await start();
    await master.cli('acl', 'setuser', 'default', '-psync', '-sync');
    await master.cli('client', 'kill', 'type', 'replica');
    await passes(unwatched.service.policy('users'), 4, 'ada');
    await unwatched.api('policies/users/block', { key: 'mallory', for: '1h' });
    await hasReported(master, 'ada');
    expect(await replica.cli('zrange', TRAFFIC, '0', '-1')).not.toContain('ada');
    await master.kill();
    await switched();

    await hasReported(replica, 'ada');
    const { api } = await start();
    expect(await api('policies/users/top')).toEqual([{ label: 'ada', admitted: 1, rejected: 3 }]);
    await until(async () => (await api('changes')).log[0]?.label === 'mallory');
  });

  it('share traffic and changes on a Cluster, also after a node has restarted empty', async () => {
    const { servers, nodes } = await forThisTest(startCluster());
    const start = () =>
      startDashboard({ store: patientStore({ client: ownClient(new Cluster(nodes)) }), policies });
    const unwatched = await start();
    await passes(unwatched.service.policy('users'), 4, 'ada');
    const holderOf = async () => {
      for (const server of servers) {
        if ((await server.cli('keys', '*traffic:entries')) !== '') return server;
      }
    };
    const holder = await until(holderOf);
    await hasReported(holder, 'ada');
    await holder.kill();
    await holder.restart();

    await hasReported(holder, 'ada');
    const { api } = await start();
    expect(await api('policies/users/top')).toEqual([{ label: 'ada', admitted: 1, rejected: 3 }]);
    await until(async () => (await api('status')).isStoreUp);
    expect((await api('policies/users/block', { key: 'ada', for: '1h' })).reach).toBe('everywhere');
    await until(async () => (await unwatched.service.policy('users').peek('ada')).blockedMs > 0);
  });
});
