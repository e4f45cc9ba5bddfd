import { useContext, useState } from 'preact/hooks';
import { load, save } from '../bookmark.js';
import { linkTo } from '../location.js';
import { Loaded } from '../parts/loaded.js';
import { Badges, isBusy, Limits, Traffic } from '../parts/policy-facts.js';
import { Status, useLive, type PolicySummary } from '../server.js';
import { number, plural, useSpan } from '../words.js';

export function OverviewPage() {
  const [filter, setFilter] = useState(load().filter ?? '');
  return (
    <>
      <div class="row">
        <h1>Policies</h1>
        <input
          type="search"
          name="filter"
          aria-label="Filter policies"
          placeholder="Filter policies"
          autocomplete="off"
          autocapitalize="off"
          value={filter}
          onInput={({ currentTarget: { value } }) => {
            setFilter(value);
            save({ filter: value });
          }}
        />
      </div>
      <Loaded live={useLive<PolicySummary[]>('policies')}>
        {(policies) => <Policies policies={policies} filter={filter.trim().toLowerCase()} />}
      </Loaded>
    </>
  );
}

function Policies({ policies, filter }: { policies: PolicySummary[]; filter: string }) {
  const matches = ({ name, description = '' }: PolicySummary) =>
    `${name} ${description}`.toLowerCase().includes(filter);
  const shown = policies.filter(matches).sort(byTrouble);
  return (
    <>
      <Headline policies={policies} />
      {policies.length > 0 && shown.length === 0 && (
        <p class="empty">No policy matches the filter.</p>
      )}
      <div class="cards">
        {shown.map((policy) => (
          <Card key={policy.name} policy={policy} />
        ))}
      </div>
    </>
  );
}

/** Most rejections first. Among policies with none: waiters, rejections in shadow, and any traffic. */
function byTrouble(one: PolicySummary, other: PolicySummary): number {
  return (
    other.calls.rejected - one.calls.rejected ||
    Math.sign(other.queued) - Math.sign(one.queued) ||
    other.calls.shadowed - one.calls.shadowed ||
    Number(isBusy(other)) - Number(isBusy(one))
  );
}

function Headline({ policies }: { policies: PolicySummary[] }) {
  const span = useSpan();
  const status = useContext(Status);
  if (policies.length === 0) return <p class="empty">This app has no policies.</p>;
  if (!status || status.store === 'off') return null;
  if (!policies.some(isBusy)) {
    return <p class="banner">No traffic {span}. Calls show up here within a few seconds.</p>;
  }
  const rejecting = policies.filter(({ calls }) => calls.rejected > 0).length;
  const all = plural(policies.length, 'policy', 'policies');
  return (
    <p class="muted">
      {rejecting > 0 ? `${number(rejecting)} of ${all} rejected calls` : 'No call was rejected'}{' '}
      {span}.
    </p>
  );
}

function Card({ policy }: { policy: PolicySummary }) {
  const { name, topRejected } = policy;
  return (
    <section class={policy.calls.rejected > 0 ? 'card trouble' : 'card'} aria-label={name}>
      <h2>
        <a href={linkTo(name)}>{name}</a> <Badges policy={policy} />
      </h2>
      {topRejected && (
        <p>
          Rejected most: <a href={linkTo(name, topRejected.id)}>{topRejected.label}</a>,{' '}
          {plural(topRejected.rejected, 'time')}
        </p>
      )}
      <Limits policy={policy} />
      <Traffic policy={policy} height={130} />
    </section>
  );
}
