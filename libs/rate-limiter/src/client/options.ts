/** Options of `retryingFetch`. */
export interface RetryingFetchOptions {
  /** How often a call is sent at most, the first time included. Default 3. */
  maxAttempts?: number;
  /** The longest wait to accept. Asked for more, a call returns the rejection. Default 60,000. */
  maxWaitMs?: number;
  /** The first back-off's ceiling, and the most jitter added to `Retry-After`. Default 500. */
  baseDelayMs?: number;
  /** Also retry POST, PATCH and other methods that may be unsafe to repeat. Default false. */
  retryNonIdempotent?: boolean;
  /** The `fetch` that sends each attempt. Default: the global one. */
  fetch?: typeof fetch;
}

type Settings = Required<RetryingFetchOptions>;
type Rule = [expected: string, accepts: (value: unknown) => boolean];

// Well short of the 24.8 days at which setTimeout overflows and fires at once.
const DAY_MS = 86_400_000;

const milliseconds = (least: number): Rule => [
  `a number of milliseconds from ${least} to ${DAY_MS}`,
  (value) => typeof value === 'number' && value >= least && value <= DAY_MS,
];

const rules: Record<keyof Settings, Rule> = {
  maxAttempts: [
    'a whole number, 1 or more',
    (value) => Number.isInteger(value) && Number(value) > 0,
  ],
  maxWaitMs: milliseconds(0),
  baseDelayMs: milliseconds(1),
  retryNonIdempotent: ['true or false', (value) => typeof value === 'boolean'],
  fetch: ['a function', (value) => typeof value === 'function'],
};

/** Checks the options and fills in the defaults. */
export function resolveOptions(options: RetryingFetchOptions): Settings {
  if (typeof options !== 'object' || options === null) {
    throw new TypeError('retryingFetch takes an options object and returns the fetch to call.');
  }
  for (const [name, value] of Object.entries(options)) {
    if (!Object.hasOwn(rules, name)) {
      const known = Object.keys(rules).join(', ');
      throw new TypeError(`retryingFetch: unknown option "${name}". The options are ${known}.`);
    }
    const [expected, accepts] = rules[name as keyof Settings];
    if (value !== undefined && !accepts(value)) {
      const given = typeof value === 'string' ? `"${value}"` : String(value);
      throw new TypeError(`retryingFetch: ${name} must be ${expected}, not ${given}.`);
    }
  }
  return {
    maxAttempts: options.maxAttempts ?? 3,
    maxWaitMs: options.maxWaitMs ?? 60_000,
    baseDelayMs: options.baseDelayMs ?? 500,
    retryNonIdempotent: options.retryNonIdempotent ?? false,
    // Taken now, so that the result can itself be installed as the global fetch.
    fetch: options.fetch ?? fetch,
  };
}
