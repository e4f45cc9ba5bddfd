import { setTimeout } from 'node:timers/promises';
import { DelayedError, Queue, Worker } from 'bullmq';
import { concurrency, slidingLog } from 'nestjs-sluice';
import { afterTest, patientStore, startOn, startRedis } from '../support/redis.js';
import { describeWithRedis } from '../support/redis-server.js';
import { until } from '../support/until.js';
import { runSample } from './sample.js';

describeWithRedis('the guide to BullMQ', () => {
  it("runs every job once, one of a tenant's at a time, and lets another tenant pass", async () => {
    const { runLimited } = runSample('guides/services', 1, { DelayedError });
    const server = await startRedis();
    const connection = { host: '127.0.0.1', port: server.port };
    const started = [];
    for (let n = 0; n < 2; n++) {
      const test = [slidingLog('1/500ms'), concurrency(1)];
      const limiter = (await startOn(patientStore({ url: server.url }), { test })).limiter();
      const work = (job) => setTimeout(10, started.push(job.data.tenant));
      const worker = new Worker('jobs', (job) => runLimited(limiter, job, () => work(job)), {
        connection,
      });
      afterTest(() => worker.close());
    }
    const queue = new Queue('jobs', { connection });
    afterTest(() => queue.close());
    await queue.addBulk(['a', 'a', 'a', 'b'].map((tenant) => ({ name: 'job', data: { tenant } })));
    await until(async () => (await queue.getCompletedCount()) === 4);
    expect([started.toSorted(), started.at(-1), await queue.getFailedCount()]).toEqual([
      ['a', 'a', 'a', 'b'],
      'a',
      0,
    ]);
  });
});
