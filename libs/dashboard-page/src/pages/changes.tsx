import { linkTo } from '../location.js';
import { Loaded } from '../parts/loaded.js';
import { EndButton } from '../parts/override-note.js';
import {
  useLive,
  type Action,
  type ChangesView,
  type LoggedChange,
  type OverrideView,
} from '../server.js';
import { duration, effectOf, number } from '../words.js';

const DEEDS: Record<Action, string> = {
  reset: 'Reset',
  block: 'Blocked',
  unblock: 'Unblocked',
  override: 'Overridden',
  'clear-override': 'Override ended',
};

export function ChangesPage() {
  return (
    <>
      <h1>Overrides and log</h1>
      <Loaded live={useLive<ChangesView>('changes')}>
        {(view) => (
          <>
            <Overrides {...view} />
            <Log log={view.log} />
          </>
        )}
      </Loaded>
    </>
  );
}

function Overrides({ overrides, overrideCount }: ChangesView) {
  return (
    <section class="card" aria-label="Active overrides">
      <h2>Active overrides</h2>
      {overrideCount === 0 && <p class="empty">None. Every policy has its usual limits.</p>}
      {overrideCount > overrides.length && (
        <p class="muted">
          The newest {overrides.length} of {number(overrideCount)}. Find any other by its key, on
          its policy's page.
        </p>
      )}
      <ul class="entries">
        {overrides.map((override) => (
          <li class="row" key={`${override.policy} ${override.id}`}>
            <Entry
              entry={override}
              what={effectOf(override)}
              when={`Ends in ${duration(override.endsInMs)}`}
            />
            <EndButton override={override} />
          </li>
        ))}
      </ul>
    </section>
  );
}

function Log({ log }: { log: LoggedChange[] }) {
  const whatOf = (change: LoggedChange) =>
    DEEDS[change.action] +
    (change.forMs ? ` for ${duration(change.forMs)}` : '') +
    (change.action === 'override' ? ` (${effectOf(change)})` : '');
  return (
    <section class="card" aria-label="Log">
      <h2>Log</h2>
      {log.length === 0 && (
        <p class="empty">Nobody has changed anything here in the last 30 days.</p>
      )}
      <ul class="entries">
        {log.map((change, at) => (
          <li key={log.length - at}>
            <Entry
              entry={change}
              what={whatOf(change)}
              when={new Date(change.at).toLocaleString()}
            />
          </li>
        ))}
      </ul>
    </section>
  );
}

function Entry({
  entry,
  what,
  when,
}: {
  entry: Omit<OverrideView, 'endsInMs'>;
  what: string;
  when: string;
}) {
  const { policy, id, label, by = 'the app', note } = entry;
  return (
    <div>
      {id ? <a href={linkTo(policy, id)}>{label}</a> : 'All keys'} under{' '}
      <a href={linkTo(policy)}>{policy}</a>: <b>{what}</b>
      <div class="muted">
        {when} · by <bdi>{by}</bdi>
        {note && (
          <>
            {' · '}
            <bdi>{note}</bdi>
          </>
        )}
      </div>
    </div>
  );
}
