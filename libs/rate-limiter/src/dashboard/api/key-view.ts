// A key's page. Its usage is read against its limits, and the hard part is to know them, as a `limits`
// function answers for a call. A key on a list has the limits that its last call was given. For any other
// key the function is asked with no call. If it then reads the user or the request, its answer is only a
// guess (most often the free plan), and the page gets the usage but no sizes.

import type { Limiter } from '../../engine/admission/limiter.js';
import { quotasOf } from '../../engine/admission/quotas.js';
import type { Ticket } from '../../engine/admission/ticket.js';
import type { AppliedPolicy } from '../../engine/policy/applied-policy.js';
import type { Limits } from '../../limits/factories.js';
import { isBucket, isOwnCount, type Limit } from '../../limits/limit.js';
import { describeLimit, periodOf } from '../../swagger/describe-policy.js';
import type { SeenKey } from '../traffic/last-hour.js';
import { NOT_FINDABLE, type ChosenKey } from './chosen-key.js';
import { namedCounts } from './policy-view.js';
import type { Scene } from './scene.js';
import type { CountView, KeyView, UsageView } from './views.js';

const REMARKS = {
  off: 'Limiting is turned off.',
  unknown:
    "This key's limits are not known. They depend on the call, such as on the customer's plan, " +
    'and the key is not among the busiest of the last hour.',
  down: 'The store is down, so the usage is not known.',
  degraded: "The store is down, so this is one process's estimate.",
};

/** The members of a context that a key alone doesn't give. */
const OF_THE_CALL = new Set<unknown>(['user', 'data', 'request', 'executionContext', 'type', 'ip']);

interface Read {
  readonly view: CountView;
  /** The count's limits with no override, if they are known. */
  readonly baseLimits: readonly Limit[];
}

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
  const views = all.map(({ view }) => view);
  return {
    id: chosen.id,
    label: chosen.name,
    calls: seen && { admitted: seen.admitted, rejected: seen.rejected, shadowed: seen.shadowed },
    isExempt: scene.store !== 'off' && limiter.callFor(chosen.key, {}).isExempt,
    shadow: scene.shadowOf(policy, chosen.id),
    usage: worthShowing(views, seen !== undefined),
    counts: namedCounts(all.flatMap(({ baseLimits }) => baseLimits)),
    override: scene.overrideOf(policy.name, chosen.id),
    policyOverride: scene.overrideOf(policy.name),
  };
}

/** A policy may have a count for each of hundreds of handlers. */
function worthShowing(all: CountView[], isSeen: boolean): CountView[] {
  const shown = all.filter(({ limits }) => limits.some(({ used }) => used > 0));
  const isBlocked = ({ blockedMs }: CountView) => blockedMs > 0;
  const isUnread = ({ remark }: CountView) => !isSeen && remark === REMARKS.unknown;
  for (const isNotable of [isBlocked, isUnread]) {
    if (!shown.some(isNotable)) shown.push(...all.filter(isNotable).slice(0, 1));
  }
  return shown.length > 0 ? shown : all.slice(0, 1);
}

async function readCount(
  limiter: Limiter,
  use: AppliedPolicy,
  chosen: ChosenKey,
  seen: SeenKey | undefined,
): Promise<Read> {
  const { ticket, isGuess } = await readTicket(limiter, use, chosen, seen);
  const { demand, readings, blockedMs, refusal, isDegraded } = ticket;
  if (readings.length < demand.limits.all.length || (isDegraded && chosen.isAlias)) {
    return unread(use, REMARKS.down);
  }
  const view = {
    handler: use.handler,
    limits: isGuess ? usageAloneOf(ticket) : usageOf(ticket),
    blockedMs,
    isPaused: refusal?.isPaused === true,
    remark: isGuess ? REMARKS.unknown : isDegraded ? REMARKS.degraded : undefined,
  };
  const baseLimits = isGuess ? [] : ticket.baseLimits.all.filter(({ id }) => !isOwnCount(id));
  return { view, baseLimits };
}

async function readTicket(
  limiter: Limiter,
  use: AppliedPolicy,
  { key, isDigest }: ChosenKey,
  seen: SeenKey | undefined,
): Promise<{ ticket: Ticket; isGuess: boolean }> {
  const limits = seen?.limits.get(use.handler ?? '')?.definitions as Limits | undefined;
  let isGuess = false;
  const watched = new Proxy(limiter.callFor(key, { limits }), {
    get(call, member) {
      isGuess ||= OF_THE_CALL.has(member);
      return Reflect.get(call, member) as unknown;
    },
  });
  const needsKey = !limits && typeof use.limits === 'function';
  const ticket =
    !(needsKey && isDigest) && (await limiter.read(watched, use).catch(() => false as const));
  if (ticket) return { ticket, isGuess };
  // With no limits, a ticket still shows a block.
  return { ticket: await limiter.read(limiter.callFor(key, { limits: [] }), use), isGuess: true };
}

function usageOf({ demand, readings, baseLimits }: Ticket): UsageView[] {
  return quotasOf(demand.limits, readings, 0).map(({ name, used, resetMs }, at) => {
    const limit = demand.limits.shown[at]!;
    const [size, usualSize] = [limit.allowance, baseLimits.shown[at]!.allowance];
    const words = describeLimit(limit, demand.calendars?.[at]);
    return { name, limit: words, size, usualSize, used, resetMs };
  });
}

/** What a window has counted is a fact whatever its size. What is left in a bucket depends on its rate. */
function usageAloneOf({ demand, readings }: Ticket): UsageView[] {
  return quotasOf(demand.limits, readings, 0).flatMap(({ name, used }, at) => {
    const limit = demand.limits.shown[at]!;
    return used > 0 && !isBucket(limit) ? { name, limit: periodOf(limit), used, resetMs: 0 } : [];
  });
}

function unread({ handler, limits }: AppliedPolicy, remark: string): Read {
  const view = { handler, limits: [], blockedMs: 0, isPaused: false, remark };
  return { view, baseLimits: typeof limits === 'function' ? [] : limits.all };
}
