import { Controller, Get, Headers } from '@nestjs/common';
import { APP_GUARD } from '@nestjs/core';
import { byIp, byUser, CurrentLease, EnableRateLimiting, shared } from 'nestjs-sluice';
import { startApp } from '../support/app.js';
import { unitsOf } from './quotas.js';
import { queueOptionOf } from './ranks.js';

/** Times in a history count from here, where every calendar window without an anchor begins. */
export const MIDNIGHT = Date.parse('2027-03-01T00:00:00Z');

const KEYS = { address: byIp, user: byUser, shared };
const REFUNDS = { ok: ({ ok }) => ok, failed: ({ ok }) => !ok };
const ms = (duration) => duration && `${duration}ms`;

/**
 * Starts the apps of a scenario. `levels` says which of its sizes each policy has now. `hooks`
 * hear how far each request gets: `arrived`, `authenticated`, then `handle` or `rejected`.
 */
export function startFleet(scenario, { clock, createStore, levels, hooks }) {
  const options = {
    policies: Object.fromEntries(
      scenario.policies.map((policy) => [policy.name, optionsOf(policy, levels, hooks)]),
    ),
    trustedProxies: 1,
    onDecision: (lease, ctx) => hooks.decided?.(ctx.header('x-call') ?? ctx.data.id, lease),
    onRejected: (lease, ctx) => hooks.rejected(ctx.header('x-call'), lease),
  };
  const authGuard = {
    canActivate(context) {
      const request = context.switchToHttp().getRequest();
      request.user = { sub: request.headers['x-user'] };
      hooks.authenticated(request.headers['x-call']);
      return true;
    },
  };
  const start = () =>
    startApp(options, {
      clock,
      createStore,
      adapter: scenario.adapter,
      controllers: [controllerOf(scenario.routes, hooks)],
      providers: [{ provide: APP_GUARD, useValue: authGuard }],
      configure: (app) =>
        app.use((request, response, next) =>
          hooks.arrived(request.headers['x-call'], response, next),
        ),
    });
  return Promise.all(Array.from({ length: scenario.apps }, start));
}

function optionsOf(policy, levels, hooks) {
  const priced = policy.byUnit ? unitsOf : (cost) => cost;
  const limits = () =>
    policy.limits.map((limit) =>
      policy.isOverridden
        ? { ...definitionOf(limit, 0), name: limit.name ?? limit.algorithm }
        : definitionOf(limit, levels[policy.name]),
    );
  // A policy whose limits are a function gives its other settings that way too.
  const given = (value) => (policy.resizable && value ? () => value : value);
  return withoutUndefined({
    key: KEYS[policy.key](),
    stage: policy.stage,
    label: () => 'a caller',
    limits: policy.resizable ? limits : limits(),
    [policy.reserves ? 'reserve' : 'cost']:
      policy.cost === 'perCall'
        ? (ctx) => priced(Number(ctx.header('x-cost')))
        : priced(policy.cost),
    onAlert: (alert, ctx) =>
      hooks.alerted?.({ ...alert, key: `${policy.name}/${ctx.key || 'everyone'}` }),
    queue: policy.queue && queueOptionOf(policy.queue),
    blockFor: given(ms(policy.blockFor)),
    refundIf: REFUNDS[policy.refundIf],
    shadow: given(policy.shadow),
  });
}

function definitionOf(limit, level) {
  const { algorithm, weighted, segments, unit, soft, alertAt, anchorMs } = limit;
  const size = limit.sizes[level];
  if (algorithm === 'concurrency') return { algorithm, weighted, unit, soft, count: size };
  return withoutUndefined({
    algorithm,
    weighted,
    segments,
    unit,
    soft,
    alertAt,
    anchor: anchorMs === undefined ? undefined : new Date(MIDNIGHT + anchorMs),
    timeZone: anchorMs % 2 ? 'Asia/Kathmandu' : undefined,
    rate: { limit: limit.count ?? size, window: ms(limit.window) },
    align: limit.calendar ? 'calendar' : undefined,
    refill: limit.stepped ? 'stepped' : undefined,
    burst: algorithm === 'tokenBucket' ? size : undefined,
    // The turn that is under way takes no room.
    capacity: algorithm === 'leakyBucket' ? size - 1 : undefined,
  });
}

function withoutUndefined(object) {
  return Object.fromEntries(Object.entries(object).filter(([, value]) => value !== undefined));
}

function controllerOf(routes, hooks) {
  @Controller()
  class Routes {}
  const { prototype } = Routes;
  routes.forEach((policies, n) => {
    const name = `route${n}`;
    prototype[name] = (id, ...leases) => hooks.handle(id, leases);
    const parameters = [Headers('x-call'), ...policies.map((policy) => CurrentLease(policy))];
    parameters.forEach((decorate, index) => decorate(prototype, name, index));
    const descriptor = Object.getOwnPropertyDescriptor(prototype, name);
    Reflect.decorate([Get(name), EnableRateLimiting(policies)], prototype, name, descriptor);
  });
  return Routes;
}
