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

/** No script spans slots, so each claim is charged by itself, and undone if another is refused. */
export async function acquireAcrossSlots(
  store: RateLimitStore,
  claims: readonly Claim[],
): Promise<Answer[]> {
  const results = await Promise.allSettled(claims.map(async (claim) => store.acquire([claim])));
  if (results.some(({ status }) => status === 'rejected')) throw faultOf(results);
  const answers = results.map((result) => (result as PromiseFulfilledResult<Answer[]>).value[0]!);
  if (answers.every(({ status }, at) => status === 'charged' || claims[at]!.shadow)) return answers;
  return Promise.all(
    answers.map(async (answer, at) =>
      answer.status === 'charged' ? undo(store, claims[at]!, answer) : answer,
    ),
  );
}

/** Its late result has whatever was charged all the same, which its caller then gives back. */
function faultOf(results: PromiseSettledResult<Answer[]>[]): StoreFault {
  const errors = results.flatMap((each) =>
    each.status === 'rejected' ? (each.reason as Error) : [],
  );
  const grave = errors.find((error) => !(error instanceof StoreFault && error.isOfKey));
  const answers = results.map(async (result) => {
    if (result.status === 'fulfilled') return result.value[0];
    return (await lateResultOf<Answer[]>(result.reason)?.catch(() => []))?.[0] ?? NOT_CHARGED;
  });
  const late = Promise.all(answers);
  return new StoreFault((grave ?? errors[0]!).message, { late, isOfKey: !grave });
}

async function undo(store: RateLimitStore, claim: Claim, answer: Charged): Promise<Answer> {
  const { receipt, readings } = answer;
  const [, undone] = await Promise.allSettled([
    store.release(claim, receipt),
    store.adjust(claim, receipt, refundOf(claim)),
    store.confirm?.(claim, receipt),
  ]);
  // The refusal stands even if this node has just failed.
  return {
    status: 'fits',
    readings: undone.status === 'fulfilled' ? undone.value.readings : readings,
  };
}
