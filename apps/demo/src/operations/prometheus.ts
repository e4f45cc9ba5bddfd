import { PrometheusExporter } from '@opentelemetry/exporter-prometheus';
import { MeterProvider } from '@opentelemetry/sdk-metrics';

export const exporter = new PrometheusExporter({
  preventServerStart: true,
  withoutScopeInfo: true,
});
export const meterProvider = new MeterProvider({ readers: [exporter] });
