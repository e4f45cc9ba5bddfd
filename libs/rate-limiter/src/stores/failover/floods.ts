import type { Answer, Claim } from '../../engine/store.js';
import { Rejections, SECOND_MS } from './rejections.js';
import type { RememberedKey } from './remembered-key.js';
import type { RememberedKeys } from './remembered-keys.js';

/** How often the store is asked about a key that is flooded. */
const ASK_MS = 100;

/** Rejects a flood in this process, by the store's last answer, for as long as that must still hold. */
export class Floods {
  /** Until then, some key may be flooded. Other times, a call costs no look-up. */
  private until = 0;

  constructor(private readonly memory: RememberedKeys) {}

  isUnderWay(now: number): boolean {
    return now < this.until;
  }

  /** The answers to a call, if the store need not be asked. */
  answer(claims: readonly Claim[], now: number): Answer[] | undefined {
    if (!this.isUnderWay(now)) return undefined;
    const answers = this.repeat(claims, now);
    if (answers) return answers;
    // This call may be charged, and those that follow have to see that.
    for (const claim of claims) {
      const rejections = this.memory.find(claim)?.rejections;
      if (rejections) rejections.kept = undefined;
    }
    return undefined;
  }

  /** Lets a key's calls through to the store, until the returned function is called. */
  suspend(claim: Claim): () => void {
    const known = this.memory.find(claim);
    if (!known) return () => {};
    const rejections = (known.rejections ??= new Rejections());
    rejections.changesUnderWay++;
    return () => void rejections.changesUnderWay--;
  }

  /** Takes in an answer that charged nothing, to a call that was made at `askedAt`. */
  hear(known: RememberedKey, claim: Claim, answer: Answer, askedAt: number, now: number): void {
    const rejections = (known.rejections ??= new Rejections());
    if (answer.status === 'refused') rejections.add(now);
    if (rejections.isFlood(now)) this.until = now + SECOND_MS;
    if (!this.isUnderWay(now)) return;
    const until = Math.min(now + ASK_MS, askedAt + holdsFor(claim, answer));
    if (until > now) rejections.kept = { claim, answer, heardAt: now, until };
  }

  private repeat(claims: readonly Claim[], now: number): Answer[] | undefined {
    const answers = new Array<Answer>(claims.length);
    let flooded: Rejections | undefined;
    for (let at = 0; at < claims.length; at++) {
      const claim = claims[at]!;
      const rejections = this.memory.find(claim)?.rejections;
      const kept = rejections && rejections.changesUnderWay <= 0 ? rejections.kept : undefined;
      if (!kept || now >= kept.until || !isRepeat(claim, kept.claim)) return undefined;
      if (now > kept.heardAt) kept.answer = later(kept.answer, now - kept.heardAt);
      kept.heardAt = now;
      answers[at] = kept.answer;
      const stops = kept.answer.status === 'refused' && !claim.shadow;
      if (stops && rejections!.isFlood(now)) flooded = rejections;
    }
    flooded?.add(now);
    return flooded && answers;
  }
}

/** How long an answer stays true if nobody acts. 0 if permits, pending charges or waiters have a part in it. */
function holdsFor({ limits, place }: Claim, answer: Answer): number {
  if (place || limits.some(({ held }) => held)) return 0;
  let least = Infinity;
  if (answer.status === 'refused') {
    if (answer.startedBlock || answer.hasTooManyShapes) return 0;
    least = answer.blockedMs || least;
    if (least === Infinity && answer.readings.every(({ waitMs }) => waitMs === 0)) return 0;
  }
  for (const { waitMs, resetMs, isPending } of answer.readings) {
    if (isPending) return 0;
    least = Math.min(least, waitMs || Infinity, resetMs || Infinity);
  }
  return least;
}

/** A larger cost would be rejected too, but with a later retry time. */
function isRepeat(claim: Claim, other: Claim): boolean {
  return (
    claim.limits === other.limits &&
    claim.mayWait === other.mayWait &&
    claim.blockMs === other.blockMs &&
    claim.place === undefined &&
    (claim.amounts === other.amounts || claim.amounts.every((it, at) => it === other.amounts[at]))
  );
}

function later(answer: Answer, elapsedMs: number): Answer {
  const left = (ms: number) => ms && ms - elapsedMs;
  const readings = answer.readings.map(({ used, resetMs, waitMs }) => ({
    used,
    resetMs: left(resetMs),
    waitMs: left(waitMs),
    isPending: false,
  }));
  return answer.status === 'refused'
    ? { ...answer, readings, blockedMs: left(answer.blockedMs) }
    : { ...answer, readings };
}
