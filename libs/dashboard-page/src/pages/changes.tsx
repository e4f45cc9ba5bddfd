import type { ComponentChildren } from 'preact';
import { useContext } from 'preact/hooks';
import { linkTo } from '../location.js';
import { Loaded } from '../parts/loaded.js';
import { EndButton } from '../parts/override-note.js';
import {
  Status,
  useLive,
  type ChangesView,
  type LoggedChange,
  type OverrideView,
} from '../server.js';
import { duration, effectOf, number } from '../words.js';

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
              what={<b>{effectOf(override)}</b>}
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
  const since = useContext(Status)?.countsSince;
  const span = since
    ? `It is cleared at each restart, and this process started on ${new Date(since).toLocaleString()}.`
    : 'Redis keeps it for 30 days.';
  return (
    <section class="card" aria-label="Log">
      <h2>Log</h2>
      {log.length === 0 && <p class="empty">The log is empty. {span}</p>}
      <ul class="entries">
        {log.map((change, at) => (
          <li key={log.length - at} id={`change-${change.at}`}>
            <Entry
              entry={change}
              what={change.message}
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
  what: ComponentChildren;
  when: string;
}) {
  const { policy, id, label, by = 'the app', note } = entry;
  return (
    <div>
      {id ? <a href={linkTo(policy, id)}>{label}</a> : 'All keys'} under{' '}
      <a href={linkTo(policy)}>{policy}</a>: {what}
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
