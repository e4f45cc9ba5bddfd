// Puts rejections and waits on the request's active span. Both listeners run in the call's own async
// context. No attribute has a key or a label, as traces leave the app.

import { trace } from '@opentelemetry/api';
import type { Decided } from '../engine/admission/decisions.js';
import type { Measurement } from '../engine/report/events.js';

export function traceRejection({ lease, rejection }: Decided): void {
  if (!rejection) return;
  const { reason, rejectedBy, retryAfterMs } = rejection;
  addEvent('sluice.rejected', {
    'sluice.policy': lease.policy,
    'sluice.limit': rejectedBy,
    'sluice.reason': reason,
    'sluice.retry_after_ms': retryAfterMs,
    'sluice.shadow': lease.acquired,
  });
}

export function traceWait(measurement: Measurement): void {
  if (measurement.type !== 'dequeued') return;
  addEvent('sluice.queued', {
    'sluice.policy': measurement.policy,
    'sluice.limit': measurement.waitedFor,
    'sluice.result': measurement.result,
    'sluice.waited_ms': measurement.waitedMs,
  });
}

function addEvent(name: string, attributes: Record<string, string | number | boolean | undefined>) {
  const known = Object.entries(attributes).filter(([, value]) => value !== undefined);
  trace.getActiveSpan()?.addEvent(name, Object.fromEntries(known));
}
