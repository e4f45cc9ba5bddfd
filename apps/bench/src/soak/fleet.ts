import { randomInt } from 'node:crypto';
import { setTimeout as sleep } from 'node:timers/promises';
import { Child } from '../harness/child.js';
import type { RedisServer } from '../harness/redis-server.js';
import type { History } from './history.js';
import type { Notice } from './plan.js';
import type { WorkerApi } from './worker.js';

type Worker = Child<WorkerApi, Notice>;

/** Four processes on one Redis, and the harm done to them. Two are never killed. */
export class Fleet {
  readonly workers: Worker[] = [];
  kills = 0;
  private readonly urls = new Map<Worker, string>();

  constructor(
    private readonly redis: RedisServer,
    private readonly history: History,
  ) {}

  /** One on each platform. They have lived through the whole run, so a leak would show in them. */
  get veterans(): Worker[] {
    return this.workers.slice(0, 2);
  }

  async start(): Promise<void> {
    await Promise.all([0, 1, 2, 3].map((slot) => this.startWorker(slot)));
  }

  /** Picks a worker, and can tell later whether it has been killed since. */
  pick(): { worker: object; url: string; wasKilled: () => boolean } {
    const [worker, url] = [...this.urls][randomInt(this.urls.size)]!;
    return { worker, url, wasKilled: () => !this.urls.has(worker) };
  }

  async replaceWorker(): Promise<void> {
    const slot = 2 + (this.kills++ % 2);
    const worker = this.workers[slot]!;
    this.urls.delete(worker);
    await worker.stop();
    this.history.record(worker, { type: 'storeUp', at: Date.now() });
    await this.startWorker(slot);
  }

  async restartRedis(downMs: number): Promise<void> {
    const from = Date.now();
    await this.redis.stop();
    await sleep(downMs);
    await this.redis.start();
    this.history.redisRestarts.push({ from, to: Date.now() });
  }

  async stop(): Promise<void> {
    await Promise.all([...this.workers, this.redis].map((each) => each.stop()));
  }

  private async startWorker(slot: number): Promise<void> {
    const worker: Worker = (this.workers[slot] = new Child('soak/worker'));
    worker.onNotice = (notice) => this.history.record(worker, notice);
    const platform = slot % 2 === 0 ? 'Fastify' : 'Express';
    this.urls.set(worker, await worker.call('start', platform, this.redis.port));
  }
}
