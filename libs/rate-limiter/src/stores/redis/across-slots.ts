// On a Cluster, the records of a call's policies usually lie in different slots, and no script spans slots. So
// each claim is charged by itself, and the charges are undone if another claim is refused. For a moment that can
// reject too much, but it never admits too much. If a node fails midway, the fault's late result lists the charges
// that stand, and the fail-over gives those back.
import {
  lateResultOf,
  refundOf,
  StoreFault,
  type Answer,
  type Charged,
  type Claim,
  type RateLimitStore,
} from '../../engine/store.js';

const NOT_CHARGED: Answer = { status: 'fits', readings: [] };

export async function acquireAcrossSlots(
  store: RateLimitStore,
  claims: readonly Claim[],
): Promise<Answer[]> {
  const answers = await allOf(claims.map(async (claim) => store.acquire([claim])));
  if (answers.every(({ status }, at) => status === 'charged' || claims[at]!.shadow)) return answers;
  return allOf(
    answers.map(async (answer, at) =>
      answer.status === 'charged' ? undo(store, claims[at]!, answer) : [answer],
    ),
  );
}

async function allOf(calls: Promise<Answer[]>[]): Promise<Answer[]> {
  const results = await Promise.allSettled(calls);
  if (results.some(({ status }) => status === 'rejected')) throw faultOf(results);
  return results.map((result) => (result as PromiseFulfilledResult<Answer[]>).value[0]!);
}

/** One fault for the whole call, whose late result has an answer for each claim. */
function faultOf(results: PromiseSettledResult<Answer[]>[]): StoreFault {
  const errors = results.flatMap((each) =>
    each.status === 'rejected' ? (each.reason as Error) : [],
  );
  const ofServer = errors.find((error) => !(error instanceof StoreFault && error.isOfKey));
  const answers = results.map(async (result) => {
    if (result.status === 'fulfilled') return result.value[0];
    return (await lateResultOf<Answer[]>(result.reason)?.catch(() => []))?.[0] ?? NOT_CHARGED;
  });
  const late = Promise.all(answers);
  return new StoreFault((ofServer ?? errors[0]!).message, { late, isOfKey: !ofServer });
}

/** If the node has just failed, the charge is the fault's late result, and so is given back afterwards. */
async function undo(store: RateLimitStore, claim: Claim, answer: Charged): Promise<Answer[]> {
  const { receipt } = answer;
  const [, undone] = await Promise.allSettled([
    store.release(claim, receipt),
    store.adjust(claim, receipt, refundOf(claim)),
    store.confirm?.(claim, receipt),
  ]);
  if (undone.status === 'fulfilled') return [{ status: 'fits', readings: undone.value.readings }];
  const error = undone.reason as StoreFault;
  const refunded = lateResultOf(error) ?? Promise.reject(error);
  const late = refunded.then(
    () => [NOT_CHARGED],
    () => [answer],
  );
  throw new StoreFault(error.message, { late, isOfKey: error.isOfKey });
}
