import cluster from 'node:cluster';
import { randomBytes } from 'node:crypto';
import {
  Inject,
  Injectable,
  Logger,
  type OnApplicationShutdown,
  type OnModuleInit,
} from '@nestjs/common';
import { HttpAdapterHost, ModulesContainer } from '@nestjs/core';
import { Admission } from '../../engine/admission/admission.js';
import { ReplicatedMap, type MapOptions } from '../../engine/replicated-map.js';
import { Overrides, OVERRIDES_MAP } from '../../engine/overrides/overrides.js';
import { Reporter } from '../../engine/report/reporter.js';
import type { SafeStore } from '../../engine/safe-store.js';
import type { FailoverStore } from '../../stores/failover/failover-store.js';
import { MemoryStore } from '../../stores/memory/memory-store.js';
import { ClientAddresses } from '../../transports/http/client-addresses.js';
import type { Adapter as RpcAdapter } from '../../transports/rpc/delivery.js';
import { Adapter } from '../adapter.js';
import { hasMessageHandlers } from '../planning/handlers.js';
import { runOnDecision } from './on-decision.js';
import type { RateLimiterOptions, RateLimiterOverrides } from './options.js';
import { PolicyRegistry } from './policy-registry.js';
import { readSettings, type Settings } from './settings.js';
import { FAILOVER, OPTIONS, OVERRIDES, RPC_ADAPTER } from './tokens.js';

/**
 * Loads the fail-over, but only for an app whose store can fail. The value is not the module itself, which
 * has no `constructor`: explorers such as GraphQL's read that of every provider.
 */
export const failoverProvider = {
  provide: FAILOVER,
  inject: [OPTIONS, OVERRIDES],
  useFactory: (options: RateLimiterOptions | undefined, overrides: RateLimiterOverrides) =>
    canFail(overrides.store ?? options?.store) &&
    import('../../stores/failover/failover-store.js').then(({ FailoverStore }) => ({
      FailoverStore,
    })),
};

/** Loads the adapters for brokers and gRPC, but only for an app that has message handlers. */
export const rpcAdapterProvider = {
  provide: RPC_ADAPTER,
  inject: [ModulesContainer],
  useFactory: (container: ModulesContainer) =>
    hasMessageHandlers(container) &&
    import('../../transports/rpc/adapters.js').then(({ loadAdapter }) => loadAdapter()),
};

/** Only the memory store itself is trusted never to fail. A subclass is the app's code, and may throw. */
function canFail(store: object | undefined): boolean {
  return store != null && store.constructor !== MemoryStore;
}

/** Puts one app's limiter together, and starts and stops it with the app. */
@Injectable()
export class AppState implements OnModuleInit, OnApplicationShutdown {
  readonly settings: Settings;
  readonly store: SafeStore;
  readonly reporter: Reporter;
  readonly registry: PolicyRegistry;
  readonly admission: Admission;
  readonly overrides: Overrides;
  readonly addresses: ClientAddresses;
  readonly adapter: Adapter;
  /** Whether a middleware's policy has `reserve`, so that every route has to be watched. */
  reservesBeforeRouting = false;
  /** Tests for URLs that the middleware lets pass: an operator needs the dashboard most when a limit is spent. */
  readonly unlimitedUrls: ((url: string) => boolean)[] = [];
  private readonly stopCountingEvictions: (() => void) | undefined;

  constructor(
    @Inject(OPTIONS) options: unknown,
    @Inject(OVERRIDES) overrides: RateLimiterOverrides,
    adapterHost: HttpAdapterHost,
    @Inject(RPC_ADAPTER) readonly rpcAdapter?: RpcAdapter,
    @Inject(FAILOVER) failover?: { FailoverStore: typeof FailoverStore },
  ) {
    const settings = (this.settings = readSettings(options, overrides));
    const store = settings.store ?? new MemoryStore();
    const reporter = (this.reporter = new Reporter(new Logger('RateLimiter'), store.clock));
    const memory = canFail(store) ? undefined : (store as MemoryStore);
    this.store = memory ?? new failover!.FailoverStore(store, reporter, settings.rememberedKeys);
    this.admission = new Admission(this.store, reporter, randomBytes(6).toString('base64url'));
    this.overrides = new Overrides(this.replicatedMap(OVERRIDES_MAP), store.clock);
    this.overrides.changes.listen(() => this.admission.room.followOverrides());
    const { onDecision } = settings;
    if (onDecision) this.admission.decisions.listen((it) => runOnDecision(onDecision, it));
    this.registry = new PolicyRegistry(this.admission, settings, this.overrides);
    this.adapter = new Adapter(adapterHost);
    this.addresses = new ClientAddresses(settings, reporter, this.adapter);

    this.stopCountingEvictions = memory?.space.evictions.listen((keys) => {
      reporter.measurements.emit({ type: 'evicted', keys });
      reporter.advise(
        'The memory store is full, and forgets counts to make room. Consider raising its maxKeys.',
      );
    });
  }

  /** A map that the store replicates. With a custom store or `enabled: false`, the map is this process's own. */
  replicatedMap<T>(options: MapOptions): ReplicatedMap<T> {
    const { enabled, store = this.store } = this.settings;
    const own = enabled ? (store as Partial<MemoryStore>).replicatedMap?.<T>(options) : undefined;
    return own ?? new ReplicatedMap(store.clock, options, !enabled);
  }

  /** Whether the store works now. The memory store, and any store under `enabled: false`, counts as up. */
  async isStoreUp(): Promise<boolean> {
    const { store, settings } = this;
    return !settings.enabled || !store.isUp || store.isUp();
  }

  async onModuleInit(): Promise<void> {
    if (!this.settings.enabled) return;
    // PM2 numbers its instances from 0, also where it doesn't use `node:cluster`.
    const isWorker = cluster.isWorker || Number(process.env.NODE_APP_INSTANCE) > 0;
    if (isWorker && !this.store.isShared) {
      this.reporter.advise(
        'This process is one of several workers, and the memory store counts in each alone, so 4 ' +
          'workers admit 4 times each limit. Give RateLimiterModule a RedisStore to share the counts.',
      );
    }
    await this.store.open();
  }

  async onApplicationShutdown(): Promise<void> {
    this.admission.close();
    this.overrides.close();
    this.reporter.summarise();
    this.stopCountingEvictions?.();
    if (this.settings.enabled) await this.store.close();
  }
}
