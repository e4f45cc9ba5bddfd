import assert from 'node:assert/strict';
import { randomUUID } from 'node:crypto';
import { scopesOf } from '../engine/policy/identity.js';
import {
  MAX_SHAPES,
  type Adjusted,
  type Answer,
  type Charged,
  type Claim,
  type RateLimitStore,
  type Refused,
} from '../engine/store.js';
import { compileLimits } from '../limits/compile-limits.js';
import {
  concurrency,
  fixedWindow,
  slidingLog,
  tokenBucket,
  type Limits,
} from '../limits/factories.js';
import { CASES, type Case, type Step } from './conformance-cases.js';
import { ManualClock } from './manual-clock.js';

/** One check of the store conformance suite. `run` rejects if the store fails it. */
export interface ConformanceTest {
  name: string;
  run: () => Promise<void>;
}

/**
 * The checks that every store must pass, for any test runner. `createStore` makes a store that
 * takes its time from the clock. It need not be empty: each check has keys of its own.
 */
export function storeConformance(
  createStore: (clock: ManualClock) => RateLimitStore,
): ConformanceTest[] {
  const test = (
    name: string,
    check: (store: RateLimitStore, clock: ManualClock) => Promise<void>,
    start = '2027-03-01T12:00:00.123Z',
  ) => ({
    name,
    async run() {
      const clock = new ManualClock(start);
      const store = createStore(clock);
      try {
        await store.open?.();
        await check(store, clock);
      } finally {
        await store.close?.();
      }
    },
  });
  return [
    ...CASES.map((each) =>
      test(each.name, (store, clock) => runCase(each, store, clock), each.start),
    ),
    test('the claims of a call are charged all or none', checkAllOrNone),
    test('a shadow claim stops no other', checkShadow),
    test('calls made at once are decided one by one, in order', checkOrder),
    test('a key has at most 100 shapes in use', checkShapes),
    test(
      'the process with the highest priority, and then the longest wait, goes first, if the store has `stand`',
      checkLine,
    ),
    test('past use is charged where it belongs, if the store has `record`', checkRecord),
    test('`unblock` keeps usage, and lets no new block start at once', checkUnblock),
    test('a block counts as a pause for as long as one lasts', checkPause),
    test("a window ends where its claim's calendar says", checkCalendar),
    test('final usage raises a mark once, if the store has `alert`', checkAlert),
  ];
}

function claimFor(limits: Limits, cost: number, base: Partial<Claim> = {}): Claim {
  const set = compileLimits(limits, 'policy');
  return {
    scope: scopesOf(randomUUID()).identity,
    key: 'key',
    maxDelayMs: 0,
    shadow: false,
    blockMs: 0,
    pending: 'none',
    place: undefined,
    ...base,
    limits: set.all,
    calendars: set.calendars,
    amounts: set.amountsFor(cost),
  };
}

/** A claim in a scope of its own. */
function newClaim(limits: Limits, base?: Partial<Claim>): Claim {
  return claimFor(limits, 1, base);
}

type Grants = Map<string | undefined, [Claim, unknown]>;

async function runCase(each: Case, store: RateLimitStore, clock: ManualClock) {
  if (each.steps.some(({ pending }) => pending) && !store.confirm) return;
  const start = clock.now();
  const grants: Grants = new Map();
  const { scope } = newClaim([]);
  let { limits } = each;
  for (const [index, step] of each.steps.entries()) {
    if (step.at !== undefined) await clock.advance(start + step.at - clock.now());
    limits = step.limits ?? limits;
    const claim = claimFor(limits, step.cost ?? 1, {
      scope,
      key: step.key ?? 'key',
      maxDelayMs: step.do === 'try' ? 0 : (step.maxDelay ?? 60_000),
      blockMs: each.blockMs ?? 0,
      pending: step.pending ?? 'none',
    });
    const amounts = claim.amounts.map((amount, at) => (step.leave?.includes(at) ? null : amount));
    const answer = await perform(step, { ...claim, amounts }, store, grants);
    if (answer) checkAnswer(step, claim, answer, `step ${index + 1}`);
  }
}

async function perform(
  step: Step,
  claim: Claim,
  store: RateLimitStore,
  grants: Grants,
): Promise<Answer | Adjusted | void> {
  const grant = grants.get(step.grant)!;
  switch (step.do) {
    case 'block':
      return void (await store.block(claim, step.by!));
    case 'reset':
      return void (await store.reset(claim));
    case 'release':
      return store.release(...grant);
    case 'confirm':
      return store.confirm!(...grant);
    case 'adjust':
      return store.adjust(
        ...grant,
        claim.limits.map(() => step.by!),
      );
    case 'peek':
      return (await store.peek([claim]))[0];
    default: {
      const answer = (await store.acquire([claim]))[0]!;
      if (answer.status === 'charged') grants.set(step.grant, [claim, answer.receipt]);
      return answer;
    }
  }
}

function checkAnswer(step: Step, { limits }: Claim, answer: Answer | Adjusted, place: string) {
  const { status, readings, blockedMs, startedBlock, delayMs } = answer as Partial<
    Omit<Charged, 'status'> & Omit<Refused, 'status'> & Adjusted & Pick<Answer, 'status'>
  > &
    Pick<Answer, 'readings'>;
  type Value = number | number[] | boolean | string | undefined;
  const check = (what: string, actual: Value, expected: Value) => {
    const [found, wanted] = [String(actual), String(expected)];
    if (expected !== undefined) {
      assert.equal(found, wanted, `${place}: ${what} is ${found}, not ${wanted}`);
    }
  };
  if (step.do !== 'adjust') {
    const passed = step.do === 'peek' ? 'fits' : 'charged';
    check('the status', status, (step.wait ?? step.blocked) ? 'refused' : passed);
    check('the wait', Math.max(0, ...readings.map(({ waitMs }) => waitMs)), step.wait ?? 0);
    check(
      'isPending',
      readings.some(({ isPending }) => isPending),
      step.isPending ?? false,
    );
  }
  check('blockedMs', blockedMs ?? 0, step.blocked ?? 0);
  check('startedBlock', startedBlock ?? false, step.starts ?? false);
  check('delayMs', delayMs, step.delay);
  check('resetMs', readings[0]?.resetMs, step.reset);
  const left = readings.map(({ used }, at) => Math.max(0, limits[at]!.capacity - used));
  check('what is left', left, step.left);
}

/** Such as `charged 1, refused 2`: each status, and what the claim's first limit has in use. */
function summary(answers: Answer[]): string {
  return answers.map(({ status, readings }) => `${status} ${readings[0]!.used}`).join(', ');
}

async function checkAllOrNone(store: RateLimitStore) {
  const claims = [
    newClaim('5/minute'),
    newClaim(concurrency(5)),
    newClaim(fixedWindow('1/minute')),
  ];
  assert.equal(summary(await store.acquire(claims)), 'charged 1, charged 1, charged 1');
  assert.equal(summary(await store.acquire(claims)), 'fits 1, fits 1, refused 1');
  assert.equal(summary(await store.acquire(claims.slice(0, 2))), 'charged 2, charged 2');
}

async function checkShadow(store: RateLimitStore) {
  const claims = [
    newClaim('1/minute', { shadow: true }),
    newClaim('2/minute'),
    newClaim('9/minute', { shadow: true }),
  ];
  assert.equal(summary(await store.acquire(claims)), 'charged 1, charged 1, charged 1');
  assert.equal(summary(await store.acquire(claims)), 'refused 1, charged 2, charged 2');
  assert.equal(summary(await store.acquire(claims)), 'refused 1, refused 2, fits 2');
}

async function checkOrder(store: RateLimitStore) {
  const claim = newClaim(fixedWindow('2/minute'));
  const acquire = async () => store.acquire([claim]);
  const before = [acquire(), acquire(), acquire(), acquire()];
  const reset = store.reset(claim);
  const answers = await Promise.all([...before, acquire()]);
  await reset;
  assert.equal(summary(answers.flat()), 'charged 1, charged 2, refused 2, refused 2, charged 1');
}

async function checkShapes(store: RateLimitStore, clock: ManualClock) {
  const { scope } = newClaim([]);
  const isRefused = async (seconds: number) => {
    const [answer] = await store.acquire([newClaim(fixedWindow(`9/${seconds}s`), { scope })]);
    return answer!.status === 'refused' && answer!.hasTooManyShapes;
  };
  for (let seconds = 1; seconds <= MAX_SHAPES; seconds++) assert(!(await isRefused(seconds)));
  assert.deepEqual([await isRefused(500), await isRefused(7)], [true, false]);
  await clock.advance(1000);
  assert.deepEqual([await isRefused(500), await isRefused(501)], [false, true]);
}

async function checkLine(store: RateLimitStore, clock: ManualClock) {
  if (!store.stand) return;
  const { scope } = newClaim([]);
  const as = (process: string, waitedMs?: number, priority = 0) =>
    newClaim('9/minute', { scope, place: { process, priority, waitedMs } });
  const ahead = async (...claims: Claim[]) => {
    const answers = await Promise.all(claims.map(async (claim) => store.peek([claim])));
    return answers.flat().map((answer) => (answer.status === 'refused' ? answer.ahead : 0));
  };
  await store.stand(as('a', 500), { forMs: 60_000, graceMs: 1000 });
  await store.stand(as('b', 100), { forMs: 60_000, graceMs: 2000 });
  await store.reset(as('a'));
  await clock.advance(30_000);
  const [a, b, newcomer] = [as('a', 30_500), as('b', 30_100), as('c')];
  const [lower, higher] = [as('c', 99_000, -1), as('c', undefined, 0.5)];
  assert.deepEqual(await ahead(a, b, newcomer, lower, higher), [0, 1, 2, 2, 0]);
  await clock.advance(1000);
  assert.deepEqual(await ahead(newcomer), [1]);
  await store.stand(b);
  assert.deepEqual(await ahead(newcomer), [0]);
}

async function checkRecord(store: RateLimitStore, clock: ManualClock) {
  if (!store.record) return;
  const kinds = [
    fixedWindow('9/minute'),
    '9/minute',
    slidingLog('9/minute'),
    tokenBucket('6/minute'),
  ];
  const claims = kinds.map((limit) => claimFor(limit, 4));
  const usedAfter = async (ms: number) => {
    await clock.advance(ms);
    const answers = await Promise.all(claims.map(async (claim) => store.peek([claim])));
    return answers.flat().map(({ readings }) => readings[0]!.used);
  };
  for (const claim of claims) {
    await store.block(claim, 5000);
    await store.record(claim, 40_000);
    await store.record(claim);
    await store.record(claim, 20_000);
  }
  assert.deepEqual(await usedAfter(0), [12, 12, 12, 12]);
  assert.deepEqual(await usedAfter(20_000), [12, 8, 8, 10]);
  assert.deepEqual(await usedAfter(20_000), [0, 4, 4, 8]);
}

async function checkUnblock(store: RateLimitStore) {
  const claim = newClaim(fixedWindow('1/minute'), { blockMs: 3_600_000 });
  await store.acquire([claim]);
  await store.acquire([claim]);
  await store.unblock(claim);
  const { status, blockedMs, readings } = (await store.acquire([claim]))[0] as Refused;
  assert.deepEqual([status, blockedMs, readings[0]!.used], ['refused', 0, 1]);
}

async function checkPause(store: RateLimitStore, clock: ManualClock) {
  const claim = newClaim(fixedWindow('1/minute'));
  const isPaused = async () => ((await store.acquire([claim]))[0] as Refused).isPaused ?? false;
  await store.block(claim, 1000, 0, true);
  await store.block(claim, 2000, 0, false);
  assert.equal(await isPaused(), true);
  await clock.advance(1000);
  assert.equal(await isPaused(), false);
}

async function checkCalendar(store: RateLimitStore, clock: ManualClock) {
  const anchor = new Date(clock.wallTime() + 5000);
  const claim = newClaim(fixedWindow('1/month', { align: 'calendar', anchor }));
  assert.equal((await store.acquire([claim]))[0]!.readings[0]!.resetMs, 5000);
}

async function checkAlert(store: RateLimitStore, clock: ManualClock) {
  if (!store.alert) return;
  const pending = store.confirm ? 'own' : 'none';
  const claim = claimFor(fixedWindow('10/minute', { alertAt: [0.5, 1] }), 6, { pending });
  const ask = async () => {
    const { readings, marks } = await store.alert!({ ...claim, amounts: [null] });
    return [readings[0]!.used, marks[0]];
  };
  for (const end of [() => clock.advance('1m'), () => store.reset(claim), () => {}]) {
    const { receipt } = (await store.acquire([claim]))[0] as Charged;
    if (store.confirm) assert.deepEqual(await ask(), [0, 0]);
    await store.confirm?.(claim, receipt);
    assert.deepEqual([...(await ask()), ...(await ask())], [6, 0, 6, 500_000]);
    await end();
  }
}
