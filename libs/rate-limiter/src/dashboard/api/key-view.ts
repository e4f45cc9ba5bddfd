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

type Read = CountView & { usual: readonly Limit[]; isShadow?: boolean };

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
  return {
    id: chosen.id,
    label: chosen.name,
    calls: seen && { admitted: seen.admitted, rejected: seen.rejected, shadowed: seen.shadowed },
    isExempt: scene.store !== 'off' && limiter.callFor(chosen.key, {}).isExempt,
    isShadow: all[0]!.isShadow === true,
    usage: worthShowing(all, seen !== undefined).map(
      ({ handler, limits, blockedMs, isPaused, remark }) => ({
        handler,
        limits,
        blockedMs,
        isPaused,
        remark,
      }),
    ),
    counts: namedCounts(all.flatMap(({ usual }) => usual)),
    override: scene.overrideOf(policy.name, chosen.id),
    policyOverride: scene.overrideOf(policy.name),
  };
}

/** A policy may have a count for each of hundreds of handlers. */
function worthShowing(all: Read[], isSeen: boolean): Read[] {
  const shown = all.filter(({ limits }) => limits.some(({ used }) => used > 0));
  const isBlocked = ({ blockedMs }: Read) => blockedMs > 0;
  const isUnread = ({ remark }: Read) => !isSeen && remark === REMARKS.unknown;
  for (const isNotable of [isBlocked, isUnread]) {
    if (!shown.some(isNotable)) shown.push(...all.filter(isNotable).slice(0, 1));
  }
  return shown.length > 0 ? shown : all.slice(0, 1);
}

async function readCount(
  limiter: Limiter,
  use: AppliedPolicy,
  { key, isDigest, isAlias }: ChosenKey,
  seen: SeenKey | undefined,
): Promise<Read> {
  const limits = seen?.limits.get(use.handler ?? '')?.definitions as Limits | undefined;
  const isGuess = !limits && typeof use.limits === 'function';
  const read = (given?: Limits) => limiter.read(limiter.callFor(key, { limits: given }), use);
  const known = isGuess && isDigest ? undefined : await read(limits).catch(() => undefined);
  // With no limits it still shows a block.
  const { demand, readings, blockedMs, refusal, isDegraded, baseLimits } =
    known ?? (await read([]));
  if (readings.length < demand.limits.all.length || (isDegraded && isAlias)) {
    return { ...unread(use, REMARKS.down), isShadow: demand.shadow };
  }
  const doubt = !known ? 'unknown' : isDegraded ? 'degraded' : isGuess && 'guessed';
  return {
    handler: use.handler,
    limits: quotasOf(demand.limits, readings, 0).map(({ name, used, resetMs }, at) => {
      const [limit, usual] = [demand.limits.shown[at]!, baseLimits.shown[at]!];
      const [size, usualSize] = [limit.allowance, usual.allowance];
      return { name, limit: describeLimit(limit), size, usualSize, used, resetMs };
    }),
    blockedMs,
    isPaused: refusal?.isPaused === true,
    remark: doubt ? REMARKS[doubt] : undefined,
    usual: baseLimits.all.filter(({ id }) => !isOwnCount(id)),
    isShadow: demand.shadow,
  };
}

function unread({ handler, limits }: AppliedPolicy, remark: string): Read {
  const usual = typeof limits === 'function' ? [] : limits.all;
  return { handler, limits: [], blockedMs: 0, isPaused: false, remark, usual };
}
