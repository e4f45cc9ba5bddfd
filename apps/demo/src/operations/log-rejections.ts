import { randomUUID } from 'node:crypto';
import { Logger } from '@nestjs/common';
import type { Lease, RateLimitContext } from 'nestjs-sluice';

const logger = new Logger('Rejections');

/** One structured line for each rejection, which says who was rejected, by which limit and why. */
export function logRejections(lease: Lease, ctx: RateLimitContext): void {
  if (lease.acquired && !lease.wouldReject) return;
  // A proxy in front would have set the id. The client gets it too, to quote to support.
  const headers = ctx.request?.headers ?? {};
  const requestId = String((headers['x-request-id'] ??= randomUUID()));
  ctx.setHeader('X-Request-Id', requestId);
  logger.warn(JSON.stringify({ requestId, key: ctx.key, lease }));
}
