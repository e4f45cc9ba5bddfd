import { Module, type DynamicModule, type Provider } from '@nestjs/common';
import { ModulesContainer } from '@nestjs/core';
import { isClass } from '../../engine/policy/compile-policy.js';
import { isObject, readOptions, required, SettingError, within } from '../../options/setting.js';
import { isSwaggerInstalled } from '../../swagger/is-installed.js';
import { RateLimiterHealthIndicator } from '../health-indicator.js';
import { Installer } from './installer.js';
import type {
  RateLimiterAsyncOptions,
  RateLimiterFeatureOptions,
  RateLimiterOptions,
  RateLimiterOptionsFactory,
} from './options.js';
import { RateLimiterService } from '../rate-limiter.service.js';
import { AppState, failoverProvider, rpcAdapterProvider } from './app-state.js';
import { readPolicies } from './settings.js';
import {
  definitionToken,
  getRateLimiterToken,
  OPTIONS,
  OVERRIDES,
  WRITES_SWAGGER,
} from './tokens.js';
import { isRequestScoped } from '../internals.js';

const SERVICES = [AppState, Installer, RateLimiterService, RateLimiterHealthIndicator];

const swaggerProvider: Provider = {
  provide: WRITES_SWAGGER,
  inject: [AppState],
  useFactory: ({ settings }: AppState) =>
    settings.enabled && settings.swagger && isSwaggerInstalled(),
};

@Module({})
class RateLimiterFeatureModule {}

/** Import it once with `forRoot` or `forRootAsync`. It is global. */
@Module({})
export class RateLimiterModule {
  constructor(private readonly container: ModulesContainer) {}

  /** Request-scoped options would never be built, and nothing would be limited. @internal */
  onModuleInit(): void {
    if (!isRequestScoped(this.container, OPTIONS)) return;
    throw new SettingError(
      'RateLimiterModule.forRootAsync depends on a request-scoped provider. Inject only singletons, ' +
        "and read the request from ctx in a policy's functions.",
    );
  }

  /** Sets up rate limiting for the app. */
  static forRoot(options: RateLimiterOptions = {}): DynamicModule {
    if (!isObject(options)) return rootModule([{ provide: OPTIONS, useValue: options }], {});
    const { imports, policies = {}, ...rest } = options as RateLimiterOptions;
    const named = within('RateLimiterModule: policies', () => readPolicies(policies));
    if (!isClass(rest.globalPolicy)) {
      return rootModule([{ provide: OPTIONS, useValue: rest }], named, imports);
    }
    const { name } = rest.globalPolicy;
    const provider = { provide: OPTIONS, useValue: { ...rest, globalPolicy: name } };
    return rootModule([provider], { ...named, [name]: rest.globalPolicy }, imports);
  }

  /** Like `forRoot`, with options that come from other providers, such as `ConfigService`. */
  static forRootAsync(options: RateLimiterAsyncOptions): DynamicModule {
    return within('RateLimiterModule.forRootAsync', () => {
      readOptions(options, [
        'imports',
        'inject',
        'useFactory',
        'useClass',
        'policies',
        'policyNames',
      ]);
      const { imports, policies = {}, policyNames } = options;
      return rootModule(optionsProviders(options), readPolicies(policies), imports, policyNames);
    });
  }

  /** Adds policies from a feature module. Their names are known throughout the app. */
  static forFeature(options: RateLimiterFeatureOptions): DynamicModule {
    const policies = within('RateLimiterModule.forFeature', () =>
      required(readOptions(options, ['imports', 'policies']), 'policies', readPolicies),
    );
    return {
      module: RateLimiterFeatureModule,
      global: true,
      imports: options.imports ?? [],
      ...policyProviders(policies),
    };
  }
}

function rootModule(
  options: Provider[],
  policies: Record<string, unknown>,
  imports: DynamicModule['imports'] = [],
  policyNames: readonly string[] = [],
): DynamicModule {
  const { providers, exports } = policyProviders(policies, policyNames);
  return {
    module: RateLimiterModule,
    global: true,
    imports,
    providers: [
      ...options,
      { provide: OVERRIDES, useValue: {} },
      failoverProvider,
      rpcAdapterProvider,
      swaggerProvider,
      ...SERVICES,
      ...providers,
    ],
    exports: [...SERVICES, ...exports],
  };
}

function optionsProviders({
  useFactory,
  useClass,
  inject = [],
}: RateLimiterAsyncOptions): Provider[] {
  if (useFactory && !useClass) {
    return [{ provide: OPTIONS, inject, useFactory: useFactory as () => unknown }];
  }
  if (!useClass || useFactory) throw new SettingError('give either "useFactory" or "useClass".');
  const create = (factory: RateLimiterOptionsFactory) => {
    if (typeof factory.createRateLimiterOptions === 'function') {
      return factory.createRateLimiterOptions();
    }
    throw new SettingError(
      `RateLimiterModule.forRootAsync: ${useClass.name} needs a createRateLimiterOptions() method.`,
    );
  };
  return [useClass, { provide: OPTIONS, inject: [useClass], useFactory: create }];
}

/**
 * The providers for some policies. Each policy gets its class if it is one, a provider that hands the
 * built policy to the `Installer`, and the limiter that `@InjectRateLimiter` asks for.
 */
function policyProviders(policies: Record<string, unknown>, moreNames: readonly string[] = []) {
  const definitions = Object.entries(policies).flatMap(([name, definition]): Provider[] => {
    const classes = isClass(definition) ? [definition] : [];
    const useFactory = (installer?: Installer, built = definition) =>
      fromRoot(installer).define(name, built);
    return [
      ...classes,
      {
        provide: definitionToken(name),
        inject: [{ token: Installer, optional: true }, ...classes],
        useFactory,
      },
    ];
  });
  const limiters = [...Object.keys(policies), ...moreNames].map((name) => ({
    provide: getRateLimiterToken(name),
    inject: [{ token: RateLimiterService, optional: true }],
    useFactory: (service?: RateLimiterService) => fromRoot(service).policy(name),
  }));
  return {
    providers: [...definitions, ...limiters],
    exports: limiters.map(({ provide }) => provide),
  };
}

/** The root module's providers are injected as optional, so that their absence gets this message and not Nest's. */
function fromRoot<T>(provider: T | undefined): T {
  if (provider) return provider;
  throw new SettingError(
    'RateLimiterModule.forFeature needs RateLimiterModule.forRoot in the root module.',
  );
}
