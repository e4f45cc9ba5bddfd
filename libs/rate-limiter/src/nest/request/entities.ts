import type { CanActivate } from '@nestjs/common';
import { transportFor } from '../../transports/index.js';
import { executionContextFor, type GraphqlField } from '../internals.js';
import type { AppState } from '../module/app-state.js';
import type { EntityPlans } from '../planning/entity-plans.js';
import { statusOf } from './interceptor.js';
import { MessageCall } from './message-call.js';

/** For each `_entities` field that is being resolved, by its `info`: what runs its later stage, once. */
const laterStages = new WeakMap<object, () => Promise<unknown>>();

/** Appended to the guards of a reference resolver, where Nest runs those. */
export const referenceGuard: CanActivate = {
  async canActivate(context) {
    await laterStages.get(context.getArgs<object[]>().at(-1)!)?.();
    return true;
  },
};

/**
 * Limits federation's `_entities` as a root field. Nest knows only the resolvers of its references,
 * which it treats as nested, so the field's own resolver is wrapped.
 */
export function limitEntities(
  field: GraphqlField,
  app: AppState,
  plans: EntityPlans,
  guardsRun: boolean,
): void {
  const { resolve } = field;
  field.resolve = async (root, args, context, info) => {
    const found = plans.find(args.representations);
    if (!found) return resolve(root, args, context, info);
    const { plan, hasResolvers } = found;
    // A reference with a decorator of its own keeps its call on `info`.
    const own = [root, args, context, Object.create(info) as object];
    const call = new MessageCall(app, transportFor('graphql')!, own);
    call.plan = plan;
    call.refundsIfNeverStarted = true;
    call.executionContext = executionContextFor(
      own,
      plan.handler.component.type,
      plan.handler.name,
    );
    await call.beforeAuth(plan.beforeAuth);

    let end: ((status: number) => void) | undefined;
    const start = async () => {
      await call.afterAuth(plan.afterAuth);
      await call.run(
        (_, onEnd) => (end = onEnd),
        () => true,
      );
      call.onHandlerStart();
    };
    let started: Promise<void> | undefined;
    // The user is known only once a reference has passed its guards.
    if (guardsRun && hasResolvers) laterStages.set(info, () => (started ??= start()));
    else await start();
    try {
      const entities = await resolve(root, args, context, info);
      void Promise.allSettled([entities].flat()).then((results) => {
        const failed = results.find((result) => result.status === 'rejected');
        end?.(failed ? statusOf(failed.reason) : 200);
      });
      return entities;
    } catch (error) {
      end?.(statusOf(error));
      throw error;
    }
  };
}
