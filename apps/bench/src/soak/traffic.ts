import { randomInt } from 'node:crypto';
import { Agent } from 'node:http';
import { openLoop, request } from '../harness/open-loop.js';
import type { Fleet } from './fleet.js';
import { PLAN, PLAN_MS, QUOTA, QUOTA_ROUTES, type Span } from './plan.js';

const PER_SECOND = 700;
const ROUTES = [...QUOTA_ROUTES, 'plan', 'job', 'paced', 'metered'];
const ABORTED_SHARE = 0.25;
const HUNG_MS = 10_000;

/** One tenant's use of one quota route. */
export interface Usage extends Span {
  tenant: string;
  limit: number;
  answers: { worker: object; at: number; isAdmitted: boolean; left: number }[];
  admitted: number;
  rejected: number;
  /** Requests to a worker that was killed, which may have been charged. */
  lost: number;
}

/** Mixed requests to random workers. New tenants keep arriving, and each overspends its quota. */
export async function sendTraffic(fleet: Fleet, seconds: number, usages: Map<string, Usage>) {
  // Without a timeout it ignores a server's Keep-Alive hint, and may reuse a socket as that closes it.
  const agent = new Agent({ keepAlive: true, maxSockets: 200, timeout: HUNG_MS });
  const outcomes: Record<string, number> = {};

  await openLoop(PER_SECOND, seconds, async (dueAt) => {
    const at = randomInt(ROUTES.length);
    const isQuota = at <= QUOTA_ROUTES.length;
    const [limit, lifeMs] = ROUTES[at] === 'plan' ? [PLAN, PLAN_MS] : [QUOTA, 1000];
    const tenant = `${ROUTES[at]}-${Math.floor(dueAt / lifeMs)}`;
    const leavesEarly = !isQuota && Math.random() < ABORTED_SHARE;
    const signal = AbortSignal.timeout(leavesEarly ? randomInt(1, 100) : HUNG_MS);
    const { worker, url, wasKilled } = fleet.pick();
    const from = Date.now();

    const options = { agent, signal, headers: { 'x-tenant': tenant } };
    let left = NaN;
    const outcome = await request(`${url}/${ROUTES[at]}`, options).then(
      ({ statusCode, headers }) => {
        left = Number(/;a=(\d+)/.exec(String(headers.ratelimit))?.[1]);
        return String(statusCode);
      },
      (error: Error) => {
        if (signal.aborted) return leavesEarly ? 'aborted' : 'hung';
        return wasKilled() ? 'lost' : `${error.message} on /${ROUTES[at]}`;
      },
    );
    outcomes[outcome] = (outcomes[outcome] ?? 0) + 1;
    if (!isQuota) return;

    const usage = usages.get(tenant) ?? {
      tenant,
      limit,
      answers: [],
      from,
      to: from,
      admitted: 0,
      rejected: 0,
      lost: 0,
    };
    usages.set(tenant, usage);
    usage.from = Math.min(usage.from, from);
    usage.to = Date.now();
    if (left >= 0)
      usage.answers.push({ worker, at: usage.to, isAdmitted: outcome === '200', left });
    usage[outcome === '200' ? 'admitted' : outcome === '429' ? 'rejected' : 'lost']++;
  });
  agent.destroy();
  return outcomes;
}
