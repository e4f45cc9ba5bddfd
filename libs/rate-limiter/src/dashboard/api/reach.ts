// Says where a change holds. The log keeps these sentences, so each stays true after the outage has ended.

import type { Policy } from '../../engine/policy/policy.js';
import type { Scene } from './scene.js';
import type { ChangeAnswer } from './views.js';

interface Target {
  readonly limiter: { readonly policy: Policy };
  readonly chosen: { readonly isAlias: boolean } | undefined;
  readonly scene: Scene;
}

const LATER = 'Every process gets it when the store is back, unless this one stops first.';
// A delayed block loses to a later reset, but a delayed reset or unblock lifts whatever it finds.
const ORDER =
  'If the key is also changed on another process in the outage, the later change may not win.';

export function unchanged(why: string): ChangeAnswer {
  return { reach: 'unchanged', message: `Nothing changed: ${why}` };
}

/** The answer for a change of a key's count or of an override. `stored` is what the limiter said of it. */
export function answerOf(
  effect: string,
  stored: boolean,
  { limiter, chosen, scene }: Target,
  subject: 'count' | 'override',
): ChangeAnswer {
  if (stored) {
    const where = scene.store === 'memory' ? '' : ' This holds in every process.';
    return { reach: 'everywhere', message: effect + where };
  }
  if (subject === 'override' && scene.store === 'custom') {
    const where = 'This holds in one process only, as the store shares no overrides.';
    return { reach: 'here', message: `${effect} ${where}` };
  }
  const later = subject === 'count' ? `${LATER} ${ORDER}` : LATER;
  const obstacle = subject === 'count' && obstacleOf(limiter.policy, chosen!.isAlias);
  if (!obstacle) {
    const where = 'The store was down, so at first this holds in one process only.';
    return { reach: 'here', message: `${effect} ${where} ${later}` };
  }
  const where = `At first this holds nowhere: the store was down, and ${obstacle}.`;
  return { reach: 'nowhereYet', message: `${where} ${later} From then on: ${effect}` };
}

/** Why a change of a key's count has no effect in an outage, even in this process. */
function obstacleOf({ onStoreFailure }: Policy, isAlias: boolean): string | undefined {
  if (onStoreFailure !== 'local') return `this policy ${onStoreFailure}s every call in an outage`;
  // A process counts by the key itself then, and a digest doesn't lead to that.
  return isAlias ? 'this process knew only the digest of the key' : undefined;
}
