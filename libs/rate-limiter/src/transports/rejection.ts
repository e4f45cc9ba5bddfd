import type { Lease, RejectionReason } from '../engine/admission/lease.js';

const MESSAGES: Record<RejectionReason, string> = {
  limit: 'Rate limit exceeded.',
  blocked: 'Requests are blocked for now.',
  tooCostly: 'This request costs more than the rate limit ever allows.',
  queueFull: 'Too many requests are waiting.',
  queueTimeout: 'This request would have to wait too long.',
  storeDown: 'The rate limit cannot be checked right now.',
  shutdown: 'The server is shutting down.',
};

/** Whole seconds, rounded up so that a retry is never early. */
export function retryAfterOf({ retryAfterMs }: Pick<Lease, 'retryAfterMs'>): number | undefined {
  return retryAfterMs === undefined ? undefined : Math.ceil(retryAfterMs / 1000);
}

export function messageOf(lease: Pick<Lease, 'reason' | 'retryAfterMs'>): string {
  const message = MESSAGES[lease.reason ?? 'limit'];
  const seconds = retryAfterOf(lease);
  if (seconds === undefined) return message;
  return `${message} Retry in ${seconds} second${seconds === 1 ? '' : 's'}.`;
}

/** A rejection as GraphQL, socket and RPC clients get it. Many transporters pass on only its `message`. */
export function payloadOf(lease: Lease) {
  return {
    code: 'RATE_LIMITED',
    message: messageOf(lease),
    policy: lease.policy,
    reason: lease.reason,
    rejectedBy: lease.rejectedBy,
    retryAfter: retryAfterOf(lease),
  };
}

/** Whether it is the server that is unavailable, and not the caller that is over a limit. */
export function isOurFault({ reason }: Pick<Lease, 'reason'>): boolean {
  return reason === 'storeDown' || reason === 'shutdown';
}

/** Text as printable ASCII, for a header. All else is percent-encoded. */
export function printable(text: string): string {
  return text.replace(/[^ -~]+|%/g, (part) =>
    Buffer.from(part).toString('hex').toUpperCase().replace(/../g, '%$&'),
  );
}
