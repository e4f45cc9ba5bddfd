import { spawnSync } from 'node:child_process';

/** Runs after the tests, so that the notice is not lost in their output. */
export default function reportMissingRedis() {
  if (spawnSync('redis-server', ['--version']).status === 0) return;
  const notice =
    'redis-server is not on the PATH, so every test of the Redis store was skipped. ' +
    'Install it ("apt-get install redis-server" or "brew install redis") and run the tests again.';
  if (process.env.CI) throw new Error(notice);
  console.warn(`\n${notice}\n`);
}
