// Times one contender's decisions, and checks every one of them.
import assert from 'node:assert/strict';
import { admits, type Contender, type Setup } from '../contenders/contender.js';
import { createContender, type ContenderName } from '../contenders/index.js';
import { address, userId } from '../harness/addresses.js';
import { serve } from '../harness/child.js';
import { connect } from '../contenders/redis-client.js';

export interface Workload extends Setup {
  name: ContenderName;
  /** How many addresses take turns. */
  keys: number;
  inFlight?: number;
  /** Spends the limit first, so that every timed call must be rejected. Else none may be. */
  rejecting?: boolean;
  /** Each call gets a new string, in scattered order, as keys come from requests. */
  freshKeys?: boolean;
  /** Counts the CPU time of this process and Redis, once calls have been coming for a while. */
  byCpu?: boolean;
  /** Counts only the time that Redis spends in scripts, as its `commandstats` give it. */
  byScriptTime?: boolean;
}

/** By count, as the JIT goes by count: a slow path needs as many calls as a fast one. */
const WARM_UP_CALLS = 20_000;

let workload: Workload;
let contender: Contender;
let keys: string[];
let turn = 0;
let redis: Awaited<ReturnType<typeof connect>> | undefined;

async function start(given: Workload): Promise<void> {
  workload = given;
  contender = await createContender(workload.name, workload);
  keys = Array.from({ length: workload.keys }, (_, n) =>
    workload.byUser ? userId(n) : address(n),
  );
  if (workload.rejecting) for (const key of keys) await exhaust(key);
  // One at a time at first, as a Cluster client connects to each node when it first needs it.
  await time(100, 1);
  // In small batches: if requests piled up, V8 would learn to allocate all they hold as long-lived.
  for (let calls = 0; calls < Math.max(keys.length, WARM_UP_CALLS); calls += 256) await time(256);
}

async function exhaust(key: string): Promise<void> {
  const { name, limit, ticks = 0 } = workload;
  let admitted = 0;
  while (await admits(contender, key)) assert(++admitted <= limit + ticks, `${name} over-admitted`);
  assert(admitted >= limit, `${name} admitted only ${admitted} of ${limit}`);
}

/** Gives nanoseconds per decision. */
async function round(ms: number): Promise<number> {
  if (!workload.byCpu && !workload.byScriptTime) return timeRound(ms);
  const microseconds = workload.byCpu ? cpuMicroseconds : scriptMicroseconds;
  await timeRound(3 * ms);
  const [before, turnBefore] = [await microseconds(), turn];
  await timeRound(4 * ms);
  return (1000 * ((await microseconds()) - before)) / (turn - turnBefore);
}

async function cpuMicroseconds(): Promise<number> {
  redis ??= await connect(workload.redisPorts!);
  const seconds = [...(await redis.info('cpu')).matchAll(/used_cpu_(?:sys|user):([\d.]+)/g)];
  const { user, system } = process.cpuUsage();
  return seconds.reduce((sum, [, each]) => sum + 1e6 * Number(each), user + system);
}

async function scriptMicroseconds(): Promise<number> {
  redis ??= await connect(workload.redisPorts!);
  const times = (await redis.info('commandstats')).matchAll(
    /cmdstat_eval(?:sha)?:calls=\d+,usec=(\d+)/g,
  );
  return [...times].reduce((sum, [, each]) => sum + Number(each), 0);
}

async function timeRound(ms: number): Promise<number> {
  // Few enough that prepared requests die young, and enough to keep every lane busy.
  const batch = Math.max(256, 64 * (workload.inFlight ?? 1));
  let calls = 0;
  let elapsed = 0;
  for (; elapsed < ms; calls += batch) elapsed += await time(batch);
  return (elapsed * 1e6) / calls;
}

async function time(calls: number, inFlight = workload.inFlight ?? 1): Promise<number> {
  const { name, rejecting } = workload;
  const inputs = Array.from({ length: calls }, () => {
    const key = workload.freshKeys
      ? address((7919 * turn++) % keys.length)
      : keys[turn++ % keys.length]!;
    return contender.prepare?.(key) ?? key;
  });
  const batch = { inputs, next: 0, admitted: 0 };
  const begin = performance.now();
  await Promise.all(Array.from({ length: inFlight }, () => lane(contender, batch)));
  const elapsed = performance.now() - begin;
  assert.equal(batch.admitted, rejecting ? 0 : calls, `${name} admitted the wrong number`);
  return elapsed;
}

async function lane(
  contender: Contender,
  batch: { inputs: unknown[]; next: number; admitted: number },
): Promise<void> {
  while (batch.next < batch.inputs.length) {
    try {
      const answer = await contender.decide(batch.inputs[batch.next++]);
      if (contender.isAdmitted(answer)) batch.admitted++;
      contender.release?.(answer);
    } catch (thrown) {
      if (!contender.isRejection?.(thrown)) throw thrown;
    }
  }
}

/** Shows that the same set-up does limit. It comes last, so as not to disturb the JIT. */
async function checkLimit(): Promise<void> {
  const { name, algorithm, redisPorts, windows, ticks, byFunction } = workload;
  const setup = {
    byFunction,
    algorithm,
    redisPorts,
    limit: 5,
    windows: ticks ? undefined : windows,
  };
  const strict = await createContender(name, setup);
  const key = address(keys.length);
  let admitted = 0;
  for (let call = 0; call < 20; call++) if (await admits(strict, key)) admitted++;
  assert.equal(admitted, algorithm === 'leakyBucket' ? 1 : 5, `${name} missed a limit of 5`);
}

const api = { start, round, checkLimit };
export type DecisionsApi = typeof api;
serve(api);
