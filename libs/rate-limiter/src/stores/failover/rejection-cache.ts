// A client that ignores its 429s would cost a round trip for each. So once a key has been rejected ten times in
// a second, this process repeats the store's last refusal by itself, with the times counted down, and asks
// the store only every 100 ms. The cache never admits a call. Any other answer about the key clears the key's
// entry, so a reset takes effect at once in this process, and within 100 ms in the others.
import type { Answer, Claim } from '../../engine/store.js';

/** So many rejections of one key in a second are a flood. */
const FLOOD = 10;
const SECOND_MS = 1000;
/** How often the store is still asked about a key that is flooded. */
const ASK_MS = 100;

/** How often a key has been rejected of late, and its last answer that charged nothing. */
export class Rejections {
  /** `Snapshot.update` clears this. */
  cached: { claim: Claim; answer: Answer; takenAt: number; until: number } | undefined = undefined;
  floodsUntil = 0;
  private since = 0;
  private count = 0;

  add(now: number): void {
    if (now - this.since >= SECOND_MS) [this.since, this.count] = [now, 0];
    if (++this.count >= FLOOD) this.floodsUntil = now + SECOND_MS;
  }
}

/** What the cache needs of a snapshot. */
interface Rejected {
  rejections: Rejections | undefined;
}

/** The cached answers live on the keys' snapshots, which bounds their number. */
export class RejectionCache {
  /** Until then, some key may be flooded. At other times, a call costs no look-up here. */
  activeUntil = 0;

  constructor(private readonly snapshots: { find(claim: Claim): Rejected | undefined }) {}

  /** The answers to a call, if the store need not be asked. */
  answer(claims: readonly Claim[], now: number): Answer[] | undefined {
    const answers = new Array<Answer>(claims.length);
    let flooded: Rejections | undefined;
    for (let at = 0; at < claims.length; at++) {
      const claim = claims[at]!;
      const rejections = this.snapshots.find(claim)?.rejections;
      const cached = rejections?.cached;
      if (!cached || now >= cached.until || !isRepeat(claim, cached.claim)) {
        return this.forget(claims);
      }
      if (now > cached.takenAt) cached.answer = later(cached.answer, now - cached.takenAt);
      cached.takenAt = now;
      answers[at] = cached.answer;
      if (cached.answer.status === 'refused' && !claim.shadow && now < rejections.floodsUntil) {
        flooded = rejections;
      }
    }
    flooded?.add(now);
    return flooded ? answers : this.forget(claims);
  }

  /** Clears the answers of claims that go to the store, as the store may charge them. */
  forget(claims: readonly Claim[]): undefined {
    for (const claim of claims) {
      const rejections = this.snapshots.find(claim)?.rejections;
      if (rejections) rejections.cached = undefined;
    }
  }

  /** Takes in an answer that charged nothing, to a call that was made at `askedAt`. */
  add(snapshot: Rejected, claim: Claim, answer: Answer, askedAt: number, now: number): void {
    const rejections = (snapshot.rejections ??= new Rejections());
    if (answer.status === 'refused') rejections.add(now);
    if (now < rejections.floodsUntil) this.activeUntil = now + SECOND_MS;
    if (now >= this.activeUntil) return;
    const until = Math.min(now + ASK_MS, askedAt + holdsFor(claim, answer));
    if (until > now) rejections.cached = { claim, answer, takenAt: now, until };
  }
}

/** How long an answer stays true. 0 if it depends on permits, pending charges or waiters, which may go at any time. */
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

/** Only the same claim may get a cached answer. A larger cost would be rejected too, but with a later retry time. */
function isRepeat(claim: Claim, other: Claim): boolean {
  return (
    claim.limits === other.limits &&
    claim.maxDelayMs === other.maxDelayMs &&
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
