import { HttpException } from '@nestjs/common';
import { call as send } from '../support/app.js';

function deferred() {
  let resolve;
  const promise = new Promise((settle) => (resolve = settle));
  return { promise, resolve };
}

/** A call as the driver sees it. It tells `report` of each stage it passes, and of a rejection. */
class Call {
  state = 'open';
  /** The leases that `onDecision` has been given for it. */
  decisions = [];

  constructor(id, action, app, report) {
    Object.assign(this, { id, action, app, report });
  }

  run(leases) {
    Object.assign(this, { state: 'running', leases });
    this.report({ call: this.id, is: 'started' });
  }

  reject({ policy, reason, retryAfterMs }) {
    Object.assign(this, { state: 'over', retryAfterMs, rejection: { policy, reason } });
    this.report({ call: this.id, is: 'rejected', policy, reason, retryAfterMs });
  }

  /** `onDecision` is told once of each policy that has admitted the call, and of its rejection. */
  decisionFault() {
    const isToldOnce = (isMeant) => this.decisions.filter(isMeant).length === 1;
    const { leases = [], rejection } = this;
    const missed = leases.find(({ policy }) => !isToldOnce((it) => it.policy === policy));
    if (missed) return `was not given to onDecision once for ${missed.policy}`;
    const isRejection = ({ policy, reason }) =>
      policy === rejection.policy && reason === rejection.reason;
    return rejection && !isToldOnce(isRejection) && 'was not given to onDecision once as rejected';
  }
}

export class ManualCall extends Call {
  abort = new AbortController();

  start(key, cost = this.action.cost) {
    const { do: method, policy, priority, tenant } = this.action;
    const options = { cost, data: { id: this.id, priority, tenant } };
    if (method === 'acquire') options.signal = this.abort.signal;
    const limiter = this.app.service.policy(policy);
    limiter[method](key, options).then(
      (lease) => (lease.acquired ? this.run([lease]) : this.reject(lease)),
      (error) => {
        this.state = 'over';
        if (error.lease) this.reject(error.lease);
        else if (error !== this.abort.signal.reason) this.error = error;
      },
    );
  }

  get canLeave() {
    return this.action.do === 'acquire' && this.state === 'open' && !this.hasLeft;
  }

  leave() {
    this.hasLeft = true;
    this.abort.abort();
  }

  end() {
    this.state = 'over';
    this.leases[0].release();
  }

  async fault() {
    if (this.state === 'open') return 'was never answered';
    return this.error && `failed with ${this.error.stack}`;
  }
}

export class RouteCall extends Call {
  arrival = deferred();
  closing = deferred();
  work = deferred();

  /** Sends the request, which the app holds back so that many can start in one tick. */
  connect() {
    const { route, user, address, cost, priority = 0, tenant = 'a' } = this.action;
    this.answer = send(`${this.app.url}/route${route}`, {
      headers: {
        'x-call': this.id,
        'x-user': user,
        'x-forwarded-for': address,
        'x-cost': cost,
        'x-priority': priority,
        'x-tenant': tenant,
      },
    });
    return this.arrival.promise;
  }

  arrive(response, next) {
    this.start = () => next();
    response.on('close', () => {
      this.isClosed = true;
      this.closing.resolve();
    });
    this.arrival.resolve();
  }

  async handle(leases) {
    this.run(leases);
    const status = await this.work.promise;
    if (status !== 200) throw new HttpException('Failed', status);
  }

  get canLeave() {
    return this.state !== 'over' && !this.hasLeft;
  }

  /** Whether the app has yet to see the end of a response that is over. */
  get isClosing() {
    return !this.isClosed && (this.state === 'over' || this.hasLeft);
  }

  leave() {
    this.hasLeft = true;
    this.answer.leave();
  }

  end(status) {
    Object.assign(this, { state: 'over', status });
    this.work.resolve(status);
  }

  async fault() {
    if (this.hasLeft) return undefined;
    if (!this.isClosed) return 'was never answered';
    const { status, headers } = await this.answer;
    if (status !== (this.status ?? 429)) return `was answered with a ${status}`;
    const seconds = this.retryAfterMs && String(Math.ceil(this.retryAfterMs / 1000));
    return headers['retry-after'] !== seconds && `got Retry-After: ${headers['retry-after']}`;
  }
}
