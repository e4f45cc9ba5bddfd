import type { Limiter } from '../../engine/admission/limiter.js';
import { quotasOf } from '../../engine/admission/quotas.js';
import type { AppliedPolicy } from '../../engine/policy/applied-policy.js';
import type { Limits } from '../../limits/factories.js';
import { isOwnCount, type Limit } from '../../limits/limit.js';
import { describeLimit } from '../../swagger/describe-policy.js';
import type { SeenKey } from '../traffic/last-hour.js';
import { NOT_FINDABLE, type ChosenKey } from './chosen-key.js';
import { namedCounts } from './policy-view.js';
import type { Scene } from './scene.js';
import type { CountView, KeyView } from './views.js';

const REMARKS = {
  off: 'Limiting is turned off.',
  unknown: "These limits depend on the call, and are known only for keys on the policy's lists.",
  guessed: 'These limits depend on the call. They are shown as they are for a call with no user.',
  down: 'The store is down, so the usage is not known.',
  degraded: "The store is down, so this is one process's estimate.",
};

type Read = CountView & { usual: readonly Limit[] };

export async function keyViewOf(
  limiter: Limiter,
  chosen: ChosenKey,
  scene: Scene,
): Promise<KeyView> {
  const { policy, counts } = limiter;
  const seen = scene.hour.keysOf(policy.name).get(chosen.id);
  const obstacle = scene.store === 'off' ? REMARKS.off : !chosen.isFindable && NOT_FINDABLE;
  const all = obstacle
    ? [unread(counts[0]!, obstacle)]
    : await Promise.all(counts.map((use) => readCount(limiter, use, chosen, seen)));
  // A policy may have a count for each of hundreds of handlers.
  const inUse = all.filter(({ limits }) => limits.some(({ used }) => used > 0));
  const blocked = all.filter(({ blockedMs }) => blockedMs > 0);
  const isBlockShown = inUse.some(({ blockedMs }) => blockedMs > 0);
  const shown = [...inUse, ...(isBlockShown ? [] : blocked.slice(0, 1))];
  return {
    id: chosen.id,
    label: chosen.name,
    calls: seen && { admitted: seen.admitted, rejected: seen.rejected, shadowed: seen.shadowed },
    isExempt: scene.store !== 'off' && limiter.callFor(chosen.key, {}).isExempt,
    usage: (shown.length > 0 ? shown : [all[0]!]).map((read) => ({ ...read, usual: undefined })),
    counts: namedCounts(all.flatMap(({ usual }) => usual)),
    override: scene.overrideOf(policy.name, chosen.id),
    policyOverride: scene.overrideOf(policy.name),
  };
}

async function readCount(
  limiter: Limiter,
  use: AppliedPolicy,
  { key, isDigest }: ChosenKey,
  seen: SeenKey | undefined,
): Promise<Read> {
  const limits = seen?.limits.get(use.hasOwnLimits ? use.handler! : '')?.definitions as Limits;
  const isGuess = !limits && typeof use.limits === 'function';
  const read = (given?: Limits) => limiter.read(limiter.callFor(key, { limits: given }), use);
  // With no limits it still shows a block.
  const known = isGuess && isDigest ? undefined : await read(limits).catch(() => undefined);
  const ticket = known ?? (await read([]));
  const { demand, readings, blockedMs, refusal, isDegraded, usualLimits } = ticket;
  if (readings.length < demand.limits.all.length) return unread(use, REMARKS.down);
  const quotas = quotasOf(demand.limits, readings, 0);
  return {
    handler: use.handler,
    limits: quotas.map(({ name, used, resetMs }, at) => {
      const [limit, usual] = [demand.limits.shown[at]!, usualLimits.shown[at]!];
      const [size, usualSize] = [limit.allowance, usual.allowance];
      return { name, limit: describeLimit(limit), size, usualSize, used, resetMs };
    }),
    blockedMs,
    isPaused: refusal?.isPaused === true,
    remark: !known
      ? REMARKS.unknown
      : isDegraded
        ? REMARKS.degraded
        : isGuess
          ? REMARKS.guessed
          : undefined,
    usual: usualLimits.all.filter(({ id }) => !isOwnCount(id)),
  };
}

function unread({ handler, limits }: AppliedPolicy, remark: string): Read {
  const usual = typeof limits === 'function' ? [] : limits.all;
  return { handler, limits: [], blockedMs: 0, isPaused: false, remark, usual };
}
