import type { PolicySummary } from '../server.js';
import { number, plural } from '../words.js';
import { Chart } from './chart.js';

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

export function Limits({ policy: { limits, description } }: { policy: PolicySummary }) {
  return (
    <ul class="limits">
      {description && <li>{description}</li>}
      {limits.map((limit) => (
        <li key={limit}>{limit}</li>
      ))}
      {limits.length === 0 && <li>No limits</li>}
    </ul>
  );
}

export function Traffic({ policy, height }: { policy: PolicySummary; height: number }) {
  const { calls, held, queued } = policy;
  return (
    <>
      {calls.admitted + calls.rejected > 0 ? (
        <Chart policy={policy} height={height} />
      ) : (
        <p class="empty">No traffic in the last hour.</p>
      )}
      <p class="load">
        <span>
          <b>{number(held)}</b> holding permits
        </span>
        <span>
          <b>{number(queued)}</b> waiting
        </span>
      </p>
    </>
  );
}
