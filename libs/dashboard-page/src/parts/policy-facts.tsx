import type { PolicySummary } from '../server.js';
import { effectOf, number, plural, useSpan } from '../words.js';
import { Chart } from './chart.js';

export function isBusy({ calls }: PolicySummary): boolean {
  return calls.admitted + calls.rejected + calls.shadowed > 0;
}

export function Badges({ policy: { shadow, override, keyOverrides } }: { policy: PolicySummary }) {
  return (
    <>
      {shadow !== 'never' && (
        <span class="badge shadow">{shadow === 'always' ? 'shadow' : 'partly shadow'}</span>
      )}
      {override && <span class="badge">overridden</span>}
      {keyOverrides > 0 && <span class="badge">{plural(keyOverrides, 'key')} overridden</span>}
    </>
  );
}

export function Limits({ policy }: { policy: PolicySummary }) {
  const { limits, usualLimits, rules, description, override } = policy;
  return (
    <ul class="limits">
      {description && <li>{description}</li>}
      {limits.map((limit) => (
        <li key={limit}>{limit}</li>
      ))}
      {limits.length === 0 && <li>No limits</li>}
      {usualLimits && <li class="muted">Without the override: {usualLimits.join('; ')}</li>}
      {override && !usualLimits && <li class="muted">Overridden: {effectOf(override)}</li>}
      {rules.length > 0 && <li class="muted">{rules.join(' ')}</li>}
    </ul>
  );
}

export function Traffic({ policy, height }: { policy: PolicySummary; height: number }) {
  const { held, queued } = policy;
  const span = useSpan();
  return (
    <>
      {isBusy(policy) ? (
        <Chart policy={policy} height={height} />
      ) : (
        <p class="empty">No traffic {span}.</p>
      )}
      {held + queued > 0 && (
        <p class="load">
          <span>
            <b>{number(held)}</b> running
          </span>
          <span>
            <b>{number(queued)}</b> waiting
          </span>
        </p>
      )}
    </>
  );
}
