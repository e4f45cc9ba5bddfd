import { linkTo } from '../location.js';
import { Loaded } from '../parts/loaded.js';
import { Badges, Limits, Traffic } from '../parts/policy-facts.js';
import { useLive, type PolicySummary } from '../server.js';

const isBusy = ({ calls }: PolicySummary) => calls.admitted + calls.rejected > 0;

export function OverviewPage() {
  return (
    <>
      <h1>Policies</h1>
      <Loaded live={useLive<PolicySummary[]>('policies')}>
        {(policies) => (
          <>
            {policies.length === 0 && <p class="empty">This app has no policies.</p>}
            {policies.length > 0 && !policies.some(isBusy) && (
              <p class="banner">No traffic yet. Calls show up here within a few seconds.</p>
            )}
            <Cards policies={policies.filter(isBusy)} />
            <Cards policies={policies.filter((policy) => !isBusy(policy))} />
          </>
        )}
      </Loaded>
    </>
  );
}

function Cards({ policies }: { policies: PolicySummary[] }) {
  if (policies.length === 0) return null;
  return (
    <div class="cards">
      {policies.map((policy) => (
        <section class="card" key={policy.name}>
          <h2>
            <a href={linkTo(policy.name)}>{policy.name}</a> <Badges policy={policy} />
          </h2>
          <Limits policy={policy} />
          <Traffic policy={policy} height={130} />
        </section>
      ))}
    </div>
  );
}
