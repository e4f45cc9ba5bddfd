import type { Type } from '@nestjs/common';
import type { Clock } from '../../engine/clock.js';
import type { Application } from '../../engine/policy/applied-policy.js';

/** Gives handlers policies by metadata that isn't ours. It is how `nestjs-sluice/throttler` reaches the planner. */
export interface PolicySource {
  /** Policies by name, as a user would write them. Like global ones, `skipGlobal` can leave them out. */
  readonly policies: Record<string, unknown>;
  /** Whether the policies apply to handlers that don't ask for them. */
  readonly isGlobal: boolean;
  usesOf(handler: SourceHandler): SourceUse[];
}

/** What a source is told of its app. */
export interface SourceHost {
  readonly clock: Clock;
  readonly hasSharedStore: boolean;
  readonly hasTrustedProxies: boolean;
  /** Logs a line, once. */
  advise(this: void, message: string): void;
}

export interface SourceHandler {
  readonly type: Type;
  readonly method: object | undefined;
  /** Whether it is an HTTP route or a GraphQL root field. */
  readonly takesGlobal: boolean;
  /** A GraphQL field below the root, to which its class's decorators don't apply. */
  readonly isNested: boolean;
  readonly label: string;
  /** Whether one of our decorators turns this policy of the source off for the handler. */
  isLeftOut(this: void, policy: string): boolean;
}

/** One of the source's policies, with what differs for one handler. */
export interface SourceUse extends Pick<Application, 'key' | 'sharesCount'> {
  readonly policy: string;
  /** As in `@EnableRateLimiting`. */
  readonly options: { readonly limits?: unknown; readonly blockFor?: unknown };
  readonly beforeAuth: boolean;
}
