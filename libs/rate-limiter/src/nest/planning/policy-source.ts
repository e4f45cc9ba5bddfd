import type { Type } from '@nestjs/common';
import type { Application } from '../../engine/policy/applied-policy.js';

/** Gives handlers policies by metadata that isn't ours. It is how `nestjs-sluice/throttler` reaches the planner. */
export interface PolicySource {
  /** Policies by name, as a user would write them. Like global ones, `skipGlobal` can leave them out. */
  readonly policies: Record<string, unknown>;
  usesOf(handler: SourceHandler): SourceUse[];
}

/** Makes the source for one app. `advise` logs a line, once. */
export type PolicySourceFactory = (app: {
  readonly hasSharedStore: boolean;
  advise(this: void, message: string): void;
}) => PolicySource;

export interface SourceHandler {
  readonly type: Type;
  readonly method: object | undefined;
  /** Whether it is an HTTP route or a GraphQL root field. */
  readonly takesGlobal: boolean;
  /** A GraphQL field below the root, to which its class's decorators don't apply. */
  readonly isNested: boolean;
  readonly label: string;
}

/** One of the source's policies, with what differs for one handler. */
export interface SourceUse extends Pick<Application, 'key' | 'sharesCount'> {
  readonly policy: string;
  /** As in `@EnableRateLimiting`. */
  readonly options: { readonly limits?: unknown; readonly blockFor?: unknown };
  readonly isAfterAuth: boolean;
}
