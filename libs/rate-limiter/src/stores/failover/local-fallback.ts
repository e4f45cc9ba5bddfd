// The local fallback decides calls while the store is down, by the same rules as a store: it reads every
// claim's `LocalKey`, and then charges all claims or none. What it admits becomes a `LocalCharge`, and a block
// that it starts goes into the journal too. A policy whose `onStoreFailure` is not 'local' is not counted.
import type { Decision, PolicyClaim } from '../../engine/safe-store.js';
import { chargesRates } from '../../engine/store.js';
import type { Adjusted, Answer, Claim, Refused } from '../../engine/store.js';
import { block } from './blocks-and-resets.js';
import { LocalCharge } from './local-charge.js';
import type { LocalKey } from './local-key.js';
import type { Recovery } from './recovery.js';

export function decideLocally(
  recovery: Recovery,
  claims: readonly PolicyClaim[],
  method: 'acquire' | 'peek',
): Decision[] {
  const keys = claims.map((claim) => recovery.journal.localOf(claim));
  const answers = claims.map((claim, at): Decision => {
    const key = keys[at]!;
    // A pause that this process knows of holds, whatever a policy does in an outage.
    if (claim.onStoreFailure === 'local' || key.isPaused) return key.read(claim);
    return { status: claim.onStoreFailure === 'allow' ? 'uncounted' : 'storeDown', readings: [] };
  });
  const passes = ({ status }: Decision, at: number) =>
    status === 'fits' || status === 'uncounted' || claims[at]!.shadow;
  const isAdmitted = method === 'acquire' && answers.every(passes);
  return answers.map((answer, at) => {
    const [claim, key] = [claims[at]!, keys[at]!];
    if (answer.status === 'refused') answer = startBlock(recovery, claim, key, answer);
    if (answer.status === 'fits' && isAdmitted) answer = admit(recovery, claim, key);
    return { ...answer, isDegraded: true };
  });
}

/** Charges a claim whatever its limits say. */
export function recordLocally(
  recovery: Recovery,
  claim: Claim,
  key = recovery.journal.localOf(claim),
): Adjusted {
  return key.adjusted(claim, new LocalCharge(recovery, claim, key));
}

function admit(recovery: Recovery, claim: Claim, key: LocalKey): Answer {
  const turns = claim.limits.map((limit, at) =>
    limit.paced && claim.amounts[at] ? key.countOf(limit).timeUntil(0, key.now()) : 0,
  );
  const { readings, receipt } = recordLocally(recovery, claim, key);
  if (chargesRates(claim)) key.cooldownUntil = 0;
  return { status: 'charged', readings, delayMs: Math.max(0, ...turns), receipt };
}

function startBlock(recovery: Recovery, claim: Claim, local: LocalKey, refusal: Refused): Refused {
  const cooldownMs = local.cooldownFor(claim, refusal);
  if (cooldownMs === 0) return refusal;
  block(recovery, claim, { durationMs: claim.blockMs, cooldownMs, isPause: false, local });
  return { ...refusal, blockedMs: claim.blockMs, startedBlock: true };
}
