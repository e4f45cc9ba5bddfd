import type { CanActivate, ExecutionContext } from '@nestjs/common';
import { findCall } from './call.js';
import type { PlanIndex } from '../planning/route-plan.js';
import type { AppState } from '../module/app-state.js';
import { enter } from './enter.js';

/** Runs ahead of every other guard, and takes the `beforeAuth` leases. */
export class BeforeAuthGuard implements CanActivate {
  constructor(
    private readonly plans: PlanIndex,
    private readonly app: AppState,
  ) {}

  canActivate(context: ExecutionContext): boolean | Promise<boolean> {
    const plan = this.plans.find(context);
    if (!plan) {
      const call =
        this.app.reservesBeforeRouting && context.getType() === 'http' && findCall(context);
      if (call) call.refundsIfNeverStarted = true;
      return true;
    }
    const call = enter(this.app, plan.transport, context.getArgs());
    if (call.executionContext === context) return true;
    call.plan = plan;
    call.refundsIfNeverStarted = true;
    call.executionContext = context;
    return call.beforeAuth(plan.beforeAuth) as boolean | Promise<boolean>;
  }
}

/**
 * Global guards miss gateways on Nest 11 and most hybrid microservices, so those classes also get
 * this one. Each app answers for it with its own `BeforeAuthGuard`.
 */
export class MessageGuard implements CanActivate {
  canActivate(): boolean {
    return true;
  }
}

/** Appended to a handler's guards. All apps in a process share it, so its state is on the call. */
export const afterAuthGuard: CanActivate = {
  canActivate(context) {
    const call = findCall(context);
    if (!call?.plan || call.executionContext !== context) return true;
    return call.afterAuth(call.plan.afterAuth) as boolean | Promise<boolean>;
  },
};
