import { linkTo, OVERVIEW_LINK } from '../location.js';
import { ActionButton } from '../parts/action-button.js';
import { Totals } from '../parts/chart.js';
import { Loaded } from '../parts/loaded.js';
import { OverrideNote } from '../parts/override-note.js';
import {
  policyPath,
  useLive,
  type CountView,
  type KeyChoice,
  type KeyView,
  type UsageView,
} from '../server.js';
import { duration, number } from '../words.js';

interface Props {
  policy: string;
  choice: KeyChoice;
}

export function KeyPage({ policy, choice }: Props) {
  return (
    <>
      <nav class="trail" aria-label="Trail">
        <a href={OVERVIEW_LINK}>Policies</a> / <a href={linkTo(policy)}>{policy}</a>
      </nav>
      <Loaded live={useLive<KeyView>(policyPath(policy, 'usage'), choice)}>
        {(view) => <Key policy={policy} choice={choice} view={view} />}
      </Loaded>
    </>
  );
}

function Key({ policy, choice, view }: Props & { view: KeyView }) {
  const { label, calls, usage, counts, override, policyOverride, isExempt, shadow } = view;
  const isStranger = !calls && !override && usage.every(isUntouched);
  const target = { policy, choice, label };
  const longest = usage.reduce((one, other) => (other.blockedMs > one.blockedMs ? other : one));
  return (
    <>
      <div class="row">
        <h1>
          <bdi>{label}</bdi>
        </h1>
        <div class="buttons">
          <ActionButton action="reset" {...target}>
            Reset
          </ActionButton>
          <ActionButton action="block" {...target}>
            Block
          </ActionButton>
          <ActionButton action="override" {...target} counts={counts} current={override}>
            Override
          </ActionButton>
        </div>
      </div>
      {isExempt && (
        <p class="banner">This address is exempt, so no limit or block applies to it.</p>
      )}
      {shadow === 'always' && (
        <p class="banner">This key is in shadow, so neither a limit nor a block rejects it.</p>
      )}
      {isStranger && (
        <p class="banner">
          No caller with this key is on a list or has anything in use. If you expected one, check
          the spelling.
        </p>
      )}
      {longest.blockedMs > 0 && (
        <div class="banner bad row">
          <p>
            <strong>{longest.isPaused ? 'Paused' : 'Blocked'}</strong> for another{' '}
            {duration(longest.blockedMs)}.
            {shadow === 'sometimes' && ' Calls that are in shadow still pass.'}
          </p>
          <ActionButton action="unblock" {...target}>
            Unblock
          </ActionButton>
        </div>
      )}
      {override && <OverrideNote override={override} />}
      {policyOverride && (
        <OverrideNote override={policyOverride} isBeaten={override !== undefined} />
      )}
      {usage.map((count) => (
        <Count key={count.handler ?? ''} count={count} />
      ))}
      <section class="card">
        <h2>Last hour</h2>
        {calls ? (
          <p class="totals">
            <Totals calls={calls} />
          </p>
        ) : (
          <p class="empty">It was not among the busiest keys.</p>
        )}
      </section>
    </>
  );
}

function isUntouched({ limits, blockedMs, remark }: CountView): boolean {
  return !remark && blockedMs === 0 && limits.every(({ used }) => used === 0);
}

function Count({ count: { handler, limits, remark } }: { count: CountView }) {
  return (
    <section class="card">
      <h2>Usage {handler && <span class="muted">in {handler}</span>}</h2>
      {remark && <p class="muted">{remark}</p>}
      {limits.map((usage) => (
        <Bar key={usage.name} usage={usage} />
      ))}
    </section>
  );
}

function Bar({ usage: { name, limit, size, usualSize, used, resetMs } }: { usage: UsageView }) {
  if (size === undefined) {
    return (
      <p>
        <b>{name}</b> <span class="muted">{limit}</span>: {number(used)} used
      </p>
    );
  }
  const amount = `${number(used)} of ${number(size)} used`;
  return (
    <div class="usage">
      <div class="row">
        <span>
          <b>{name}</b> <span class="muted">{limit}</span>
        </span>
        <span>
          {amount}
          {size !== usualSize && <span class="muted"> (usually {number(usualSize!)})</span>}
        </span>
      </div>
      <progress
        class={used >= size ? 'spent' : ''}
        max={size || 1}
        value={size ? used : 1}
        aria-label={name}
        aria-valuetext={amount}
      />
      {resetMs > 0 && <small>Next frees up in {duration(resetMs)}</small>}
    </div>
  );
}
