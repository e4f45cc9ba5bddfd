/** What a response says about further calls: make at most `remaining` within `resetMs`. */
export interface Advice {
  remaining: number;
  resetMs: number;
}

/** Reads a response's advice, ignoring whatever is malformed. `Retry-After` outranks `RateLimit`. */
export function readAdvice(response: Response): Advice | undefined {
  const resetMs = isRejection(response) ? retryAfterMs(response.headers) : undefined;
  return resetMs === undefined ? tightestLimit(response.headers) : { remaining: 0, resetMs };
}

/** Whether the server turned the call away for now. A bare 503 may be any kind of fault. */
export function isRejection({ status, headers }: Response): boolean {
  return status === 429 || (status === 503 && retryAfterMs(headers) !== undefined);
}

function retryAfterMs(headers: Headers): number | undefined {
  const value = headers.get('retry-after') ?? '';
  if (/^\d+(\.\d+)?$/.test(value)) return Number(value) * 1000;
  const retryAt = parseHttpDate(value);
  if (retryAt === undefined) return undefined;
  // Measured on the server's clock where possible, as ours may be wrong.
  return Math.max(0, retryAt - (parseHttpDate(headers.get('date') ?? '') ?? Date.now()));
}

function parseHttpDate(value: string): number | undefined {
  // Date.parse alone finds a date in junk such as "-5", and reads one with no zone as local time.
  if (!/^(Mon|Tue|Wed|Thu|Fri|Sat|Sun).* \d\d:\d\d:\d\d /.test(value)) return undefined;
  const time = Date.parse(value.endsWith('GMT') ? value : `${value} GMT`);
  return Number.isNaN(time) ? undefined : time;
}

/** The limit with the least left, and among equals the one that frees last. */
function tightestLimit(headers: Headers): Advice | undefined {
  // Names are dropped first, since they may hold commas and semicolons.
  const items = (headers.get('ratelimit') ?? '').replace(/"(?:[^"\\]|\\.)*"?/g, '').split(',');
  return items.flatMap(parseLimit).sort(tightestFirst)[0];
}

/** Draft 12 writes `a` and `w`, drafts 8 to 11 `r` and `t`. A concurrency limit has no time. */
function parseLimit(item: string): Advice[] {
  const remaining = /; *[ar]=(\d{1,15}) *(?:;|$)/.exec(item)?.[1];
  const seconds = /; *[wt]=(\d{1,15}) *(?:;|$)/.exec(item)?.[1];
  if (remaining === undefined || seconds === undefined) return [];
  return [{ remaining: Number(remaining), resetMs: Number(seconds) * 1000 }];
}

function tightestFirst(one: Advice, other: Advice): number {
  return one.remaining - other.remaining || other.resetMs - one.resetMs;
}
