import { linkTo, OVERVIEW_LINK, showTyped } from '../location.js';
import { ActionButton } from '../parts/action-button.js';
import { Loaded } from '../parts/loaded.js';
import { OverrideNote } from '../parts/override-note.js';
import { Badges, Limits, Traffic } from '../parts/policy-facts.js';
import { policyPath, useLive, type KeyChoice, type ListedKey, type PolicyView } from '../server.js';
import { number } from '../words.js';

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
  const isAllShadow = calls.rejected > 0 ? calls.shadowed === calls.rejected : shadow === 'always';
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
        <Keys
          title={isAllShadow ? 'Would have been rejected most' : 'Rejected most'}
          policy={name}
          keys={policy.mostRejected}
        />
        <Keys title="Admitted most" policy={name} keys={policy.mostAdmitted} />
      </div>
      <div class="cards">
        <LookUp policy={policy} />
        <Routes policy={policy} />
      </div>
    </>
  );
}

function Keys({ title, policy, keys }: { title: string; policy: string; keys: ListedKey[] }) {
  const isShadowed = keys.some(({ shadowed }) => shadowed > 0);
  return (
    <section class="card" aria-label={title}>
      <h2>{title}</h2>
      {keys.length === 0 ? (
        <p class="empty">Nobody in the last hour.</p>
      ) : (
        <table>
          <thead>
            <tr>
              <th>Key</th>
              <th class="count">Admitted</th>
              <th class="count">Rejected</th>
              {isShadowed && <th class="count">Would be</th>}
            </tr>
          </thead>
          <tbody>
            {keys.map(({ id, label, admitted, rejected, shadowed }) => (
              <tr key={id}>
                <td>
                  <a href={linkTo(policy, id)}>{label}</a>
                </td>
                <td class="count">{number(admitted)}</td>
                <td class="count">{number(rejected - shadowed)}</td>
                {isShadowed && <td class="count">{number(shadowed)}</td>}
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
