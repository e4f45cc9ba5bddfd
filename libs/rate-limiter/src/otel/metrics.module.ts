import {
  Inject,
  Module,
  Optional,
  type DynamicModule,
  type OnApplicationShutdown,
  type OnModuleInit,
} from '@nestjs/common';
import { metrics, type MeterProvider } from '@opentelemetry/api';
import { AppState } from '../nest/module/app-state.js';
import { createInstruments } from './instruments.js';
import { traceRejection, traceWait } from './span-events.js';

const OPTIONS = Symbol.for('nestjs-sluice:metrics-options');

/** Options of `RateLimiterMetricsModule.forRoot`. */
export interface RateLimiterMetricsOptions {
  /** Default: the global provider, as it is when the app initialises. */
  meterProvider?: MeterProvider;
}

/** Reports the limiter's work as OpenTelemetry metrics and span events. Import it beside `RateLimiterModule`. */
@Module({})
export class RateLimiterMetricsModule implements OnModuleInit, OnApplicationShutdown {
  private stops: (() => void)[] = [];

  /** For a meter provider other than the global one. */
  static forRoot(options: RateLimiterMetricsOptions = {}): DynamicModule {
    return {
      module: RateLimiterMetricsModule,
      providers: [{ provide: OPTIONS, useValue: options }],
    };
  }

  constructor(
    private readonly state: AppState,
    @Optional() @Inject(OPTIONS) private readonly options?: RateLimiterMetricsOptions,
  ) {}

  // A meter taken before the SDK has started stays a no-op, so it is taken as late as can be.
  onModuleInit(): void {
    const { reporter, admission } = this.state;
    const meter = (this.options?.meterProvider ?? metrics).getMeter('nestjs-sluice');
    const { record, remove } = createInstruments(meter, this.state);
    this.stops = [
      reporter.events.listen(record),
      reporter.measurements.listen(record),
      reporter.measurements.listen(traceWait),
      admission.decisions.listen(traceRejection),
      remove,
    ];
  }

  onApplicationShutdown(): void {
    for (const stop of this.stops) stop();
  }
}
