import { execFile } from 'node:child_process';
import { promisify } from 'node:util';
import { describeWithRedis, RedisServer } from '../support/redis-server.js';

const SERVERS = ['express', 'fastify', 'http2'];
const ROUNDS = 40 * Number(process.env.FUZZ ?? 1);
const SEED = process.env.SEED ?? '20261231';

async function check(server, ...url) {
  const { stdout, stderr } = await promisify(execFile)(process.execPath, [
    'test/concurrency/dropping-clients.js',
    ...[server, SEED, String(ROUNDS), ...url],
  ]);
  expect(stderr).toBe('');
  const { started, waited, errors, ...rest } = JSON.parse(stdout);
  // Nest on Fastify logs this of a download that is dropped, with or without a limiter.
  expect(errors.filter((error) => !error.includes('ERR_STREAM_PREMATURE_CLOSE'))).toEqual([]);
  expect(rest).toEqual({
    mostAtOnce: 3,
    withoutPermit: 0,
    leftOver: 0,
  });
  expect(Math.min(started, waited)).toBeGreaterThan(ROUNDS);
}

const title = 'clients that drop, reset and half-close at random harm nothing on %s';
describe('in memory', () => it.each(SERVERS)(title, (server) => check(server), ROUNDS * 1000));

describeWithRedis('on Redis', () => {
  let redis;
  beforeAll(async () => (redis = await RedisServer.start()));
  afterAll(() => redis.stop());
  it.each(SERVERS)(title, (server) => check(server, redis.url), ROUNDS * 1000);
});
