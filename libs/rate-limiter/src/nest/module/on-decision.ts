import type { Decided } from '../../engine/admission/decisions.js';
import type { Lease } from '../../engine/admission/lease.js';
import { orElse } from '../../engine/maybe-promise.js';
import { PolicyContext, type Context } from '../../engine/policy/context.js';
import { keyText } from '../../engine/policy/identity.js';

export type OnDecision = (lease: Lease, context: Context) => unknown;

/** Runs the app's `onDecision`. The call doesn't wait for the hook, and an error in it is only logged. */
export function runOnDecision(hook: OnDecision, { ticket, lease }: Decided): void {
  // One hook serves both stages, so before auth `ctx.user` is undefined and doesn't throw.
  const context = new PolicyContext(ticket.holder, lease.policy, false);
  context.key = keyText(ticket.demand.identity);
  void orElse(
    () => hook(lease, context),
    (error) => ticket.issuer.reporter.problem('onDecision threw', error),
  );
}
