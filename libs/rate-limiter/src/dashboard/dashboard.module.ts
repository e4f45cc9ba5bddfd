import {
  Inject,
  Module,
  Optional,
  type OnApplicationShutdown,
  type DynamicModule,
  type NestModule,
  type OnModuleInit,
} from '@nestjs/common';
import { HttpAdapterHost } from '@nestjs/core';
import { AppState } from '../nest/module/app-state.js';
import { Installer } from '../nest/module/installer.js';
import { readFields, readFunction, asGiven, SettingError, within } from '../options/setting.js';
import { Api } from './api/api.js';
import { mount } from './http/mount.js';
import { Site } from './http/site.js';
import {
  readDashboardOptions,
  type RateLimiterDashboardAsyncOptions,
  type RateLimiterDashboardOptions,
} from './options.js';
import { Recorder } from './traffic/recorder.js';

const OPTIONS = Symbol.for('nestjs-sluice:dashboard-options');

/**
 * Serves a page that shows who is being limited, and changes that without a deploy. Import it beside
 * `RateLimiterModule`. In an app with no HTTP server it only counts, for the pages of the others.
 */
@Module({})
export class RateLimiterDashboardModule implements NestModule, OnModuleInit, OnApplicationShutdown {
  private readonly recorder: Recorder;
  private readonly site: Site;

  /** Sets the dashboard up. */
  static forRoot(options: RateLimiterDashboardOptions): DynamicModule {
    return RateLimiterDashboardModule.forRootAsync({ useFactory: () => options });
  }

  /** Like `forRoot`, with options that come from other providers, such as `ConfigService`. */
  static forRootAsync(options: RateLimiterDashboardAsyncOptions): DynamicModule {
    const readers = { imports: asGiven, inject: asGiven, useFactory: readFunction<() => unknown> };
    const { useFactory } = within('RateLimiterDashboardModule.forRootAsync', () =>
      readFields(options, readers, 'useFactory'),
    );
    return {
      module: RateLimiterDashboardModule,
      imports: options.imports ?? [],
      providers: [{ provide: OPTIONS, inject: options.inject ?? [], useFactory }],
    };
  }

  /** @internal */
  constructor(
    private readonly adapterHost: HttpAdapterHost,
    @Optional() @Inject(OPTIONS) options: unknown,
    @Optional() @Inject(AppState) state: AppState | undefined,
    @Optional() @Inject(Installer) installer: Installer | undefined,
  ) {
    const settings = readDashboardOptions(options);
    if (!state || !installer) {
      throw new SettingError(
        'RateLimiterDashboardModule needs RateLimiterModule.forRoot beside it.',
      );
    }
    this.recorder = Recorder.of(state);
    this.site = new Site(settings, state, new Api(state, installer, this.recorder));
    state.overrides.showsUserIds = true;
    state.unlimitedUrls.push((url) => this.site.isOwnUrl(url));
  }

  /** Nest calls it after the app's own `use`, which `auth` may need, and before it binds any route. */
  configure(): void {
    mount(this.adapterHost.httpAdapter, this.site);
  }

  onModuleInit(): void {
    this.recorder.start();
  }

  /** The store is still open, as Nest shuts global modules down last. */
  onApplicationShutdown(): void {
    this.recorder.stop();
  }
}
