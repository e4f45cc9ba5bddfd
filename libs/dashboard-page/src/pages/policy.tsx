import { linkTo, OVERVIEW_LINK, showTyped } from '../location.js';
import { ActionButton } from '../parts/action-button.js';
import { Loaded } from '../parts/loaded.js';
import { OverrideNote } from '../parts/override-note.js';
import { Badges, Limits, Traffic } from '../parts/policy-facts.js';
import {
  policyPath,
  useLive,
  type Calls,
  type KeyChoice,
  type ListedKey,
  type PolicyView,
} from '../server.js';
import { number, useSpan } from '../words.js';

export function PolicyPage({ name }: { name: string }) {
  return (
    <>
      <nav class="trail" aria-label="Trail">
        <a href={OVERVIEW_LINK}>Policies</a>
      </nav>
      <Loaded live={useLive<PolicyView>(policyPath(name))}>
        {(policy) => <Policy policy={policy} />}
      </Loaded>
    </>
  );
}

function Policy({ policy }: { policy: PolicyView }) {
  const { name, override, counts, calls, shadow } = policy;
  return (
    <>
      <div class="row">
        <h1>
          <bdi>{name}</bdi> <Badges policy={policy} />
        </h1>
        <ActionButton action="override" policy={name} counts={counts} current={override}>
          Override for all
        </ActionButton>
      </div>
      {override && <OverrideNote override={override} />}
      <section class="card">
        <Limits policy={policy} />
        <Traffic policy={policy} height={180} />
      </section>
      <div class="cards">
        {(calls.rejected > 0 || shadow !== 'always') && (
          <Keys policy={name} by="rejected" keys={policy.mostRejected} />
        )}
        {(calls.shadowed > 0 || shadow !== 'never') && (
          <Keys policy={name} by="shadowed" keys={policy.mostShadowed} />
        )}
        <Keys policy={name} by="admitted" keys={policy.mostAdmitted} />
      </div>
      <div class="cards">
        <LookUp policy={policy} />
        <Routes policy={policy} />
      </div>
    </>
  );
}

const TITLES = {
  rejected: 'Rejected most',
  shadowed: 'Would have been rejected most',
  admitted: 'Admitted most',
};

function Keys({ policy, by, keys }: { policy: string; by: keyof Calls; keys: ListedKey[] }) {
  const span = useSpan();
  const isOfShadow = by === 'shadowed';
  return (
    <section class="card" aria-label={TITLES[by]}>
      <h2>{TITLES[by]}</h2>
      {keys.length === 0 ? (
        <p class="empty">Nobody {span}.</p>
      ) : (
        <table>
          <thead>
            <tr>
              <th>Key</th>
              <th class="count">Admitted</th>
              <th class="count">{isOfShadow ? 'In shadow' : 'Rejected'}</th>
            </tr>
          </thead>
          <tbody>
            {keys.map(({ id, label, admitted, rejected, shadowed }) => (
              <tr key={id}>
                <td>
                  <a href={linkTo(policy, id)}>{label}</a>
                </td>
                <td class="count">{number(admitted)}</td>
                <td class="count">{number(isOfShadow ? shadowed : rejected)}</td>
              </tr>
            ))}
          </tbody>
        </table>
      )}
    </section>
  );
}

function LookUp({ policy: { name, keyedBy } }: { policy: PolicyView }) {
  if (keyedBy === 'shared') {
    return (
      <section class="card">
        <h2>One count for all</h2>
        <a href={linkTo(name, 'all:')}>See what everyone has used</a>
      </section>
    );
  }
  return (
    <form
      class="card"
      onSubmit={(event) => {
        event.preventDefault();
        const form = new FormData(event.currentTarget);
        showTyped(name, choiceOf((form.get('key') as string).trim(), form.has('isAddress')));
      }}
    >
      <h2>Look up a key</h2>
      <div class="row">
        <label>
          {{ address: 'Address', user: 'User id', function: 'Key' }[keyedBy]}{' '}
          {keyedBy === 'function' && <small>or a list, such as ["ada", "192.0.2.1"]</small>}
          <input name="key" required autocomplete="off" autocapitalize="off" spellcheck={false} />
        </label>
        <button>Look up</button>
      </div>
      {keyedBy !== 'address' && (
        <label class="check">
          <input type="checkbox" name="isAddress" /> It is the address of a caller who had no key
        </label>
      )}
    </form>
  );
}

function choiceOf(text: string, isAddress: boolean): KeyChoice {
  if (isAddress) return { ip: text };
  try {
    return { key: text.startsWith('[') ? (JSON.parse(text) as string[]) : text };
  } catch {
    return { key: text };
  }
}

function Routes({ policy: { routes } }: { policy: PolicyView }) {
  return (
    <section class="card" aria-label="Routes">
      <h2>Routes</h2>
      {routes.length === 0 && (
        <p class="empty">None. The middleware or the app's own code may use it.</p>
      )}
      <ul class="routes" tabIndex={routes.length > 8 ? 0 : undefined}>
        {routes.map(({ route, handler, ownLimits }) => (
          <li key={handler}>
            <code>{route}</code> {route !== handler && <span class="muted">{handler}</span>}
            {ownLimits && <div class="muted">Its own limits: {ownLimits.join('; ')}</div>}
          </li>
        ))}
      </ul>
    </section>
  );
}
