import type { PolicyName } from '../../engine/policy/policy-names.js';

export const OPTIONS = Symbol.for('nestjs-sluice:options');
export const OVERRIDES = Symbol.for('nestjs-sluice:overrides');
export const RPC_ADAPTER = Symbol.for('nestjs-sluice:rpc-adapter');
export const FAILOVER = Symbol.for('nestjs-sluice:failover');
export const WRITES_SWAGGER = Symbol.for('nestjs-sluice:swagger');

const DEFINITION = 'nestjs-sluice:definition:';

/** The injection token of a named policy's `RateLimiter`. */
export function getRateLimiterToken(name: PolicyName): string {
  return `RateLimiter(${name})`;
}

/** A token for the provider that hands over a policy once Nest has built it. */
export function definitionToken(name: string): symbol {
  return Symbol(DEFINITION + name);
}

/** The name of the policy that a provider will hand over, if it is such a provider. */
export function policyDefinedBy(token: unknown): string | undefined {
  const description = typeof token === 'symbol' ? token.description : undefined;
  return description?.startsWith(DEFINITION) ? description.slice(DEFINITION.length) : undefined;
}
