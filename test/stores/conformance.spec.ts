import { Cluster } from 'ioredis';
import { RedisStore } from 'nestjs-sluice/redis';
import { storeConformance } from 'nestjs-sluice/testing';
import { describeWithRedis, startCluster } from '../support/redis-server.js';
import { describeOnBothStores } from '../support/stores.js';

function conform(createStore) {
  for (const { name, run } of storeConformance(createStore)) it(name, run);
}

describeOnBothStores('conformance', conform);

describeWithRedis('conformance, on a Cluster', () => {
  let cluster;
  beforeAll(async () => (cluster = await startCluster()));
  afterAll(() => cluster.stop());

  conform(
    (clock) =>
      new RedisStore({
        client: new Cluster(cluster.nodes, { lazyConnect: true }),
        clock,
        timeout: '20s',
      }),
  );
});
