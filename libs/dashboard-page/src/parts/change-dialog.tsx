import { useLayoutEffect, useRef, useState } from 'preact/hooks';
import { change, policyPath, type Action, type ChangeRequest, type NamedCount } from '../server.js';
import { number } from '../words.js';
import type { Proposal } from './action-button.js';
import type { Outcome } from './outcome.js';

/** What an action is meant to do. What it has done is for the server to say. */
const WORDS: Record<Action, { verb: string; effect: string }> = {
  reset: {
    verb: 'Reset',
    effect: 'All that it has used is forgotten, and any block is lifted. This cannot be undone.',
  },
  block: {
    verb: 'Block',
    effect: 'Unless it is in shadow, all its calls are rejected until then. A longer block stays.',
  },
  unblock: { verb: 'Unblock', effect: 'Its block is lifted. What it has used still counts.' },
  override: { verb: 'Override', effect: 'It ends by itself. What has been used still counts.' },
  'clear-override': { verb: 'End the override for', effect: 'What has been used still counts.' },
};

interface Props {
  proposal: Proposal;
  /** Called when the change has its answer, even if the dialog has been closed meanwhile. */
  onOutcome: (outcome: Outcome) => void;
  onClose: () => void;
}

export function ChangeDialog({ proposal, onOutcome, onClose }: Props) {
  const { action, policy, choice, label } = proposal;
  const { verb, effect } = WORDS[action];
  const dialog = useRef<HTMLDialogElement>(null);
  const [error, setError] = useState('');
  const [isBusy, setBusy] = useState(false);
  useLayoutEffect(() => dialog.current!.showModal(), []);

  const confirm = async (form: FormData) => {
    const element = dialog.current!;
    setBusy(true);
    setError('');
    try {
      const request = { ...choice, ...requestOf(form, proposal) };
      const answer = await change(policyPath(policy, action), request);
      element.close();
      onOutcome(answer);
    } catch (failure) {
      const { message } = failure as Error;
      if (!element.open) return onOutcome({ message });
      setError(message);
      setBusy(false);
    }
  };

  return (
    <dialog ref={dialog} aria-labelledby="change-title" onClose={onClose}>
      <form
        onSubmit={(event) => {
          event.preventDefault();
          if (!isBusy) void confirm(new FormData(event.currentTarget));
        }}
      >
        <h2 id="change-title">
          {verb} <bdi>{label ?? 'all keys'}</bdi>?
        </h2>
        <p class="muted">
          Under the policy <bdi>{policy}</bdi>. {effect}
          {action === 'override' && proposal.current && ' It replaces the present override.'}
        </p>
        {action === 'override' && <OverrideFields {...proposal} />}
        {(action === 'override' || action === 'block') && (
          <label>
            For how long <small>such as 1m, 2h or 7d</small>
            <input name="for" defaultValue="1h" required autocomplete="off" />
          </label>
        )}
        <label>
          Why <small>a note for the log</small>
          <input name="note" maxLength={500} autocomplete="off" />
        </label>
        <div role="alert">{error && <p class="banner bad">{error}</p>}</div>
        {isBusy && <p class="muted">Saving. The change has been sent, and can't be called back.</p>}
        <div class="buttons">
          <button type="button" onClick={() => dialog.current!.close()}>
            {isBusy ? 'Close' : 'Cancel'}
          </button>
          <button class="primary" aria-disabled={isBusy}>
            Confirm
          </button>
        </div>
      </form>
    </dialog>
  );
}

/** The limits that are known, and any other that the present override has a count for, or that would be lost. */
function countsOf({
  counts = [],
  current,
}: Proposal): (Pick<NamedCount, 'name'> & Partial<NamedCount>)[] {
  const others = Object.keys(current?.counts ?? {}).filter(
    (name) => !counts.some((it) => it.name === name),
  );
  return [...counts, ...others.map((name) => ({ name }))];
}

function OverrideFields(proposal: Proposal) {
  const { current } = proposal;
  const counts = countsOf(proposal);
  const present = new Map(Object.entries(current?.counts ?? {}));
  return (
    <>
      {counts.map(({ name, count, per }, at) => (
        <label key={name}>
          <bdi>{name}</bdi>{' '}
          <small>new count{count !== undefined && `, in place of ${number(count)} ${per}`}</small>
          <input
            name={`count${at}`}
            inputMode="numeric"
            defaultValue={String(present.get(name) ?? '')}
            autocomplete="off"
          />
        </label>
      ))}
      <div class="pair">
        <label>
          Scale{' '}
          <small>
            multiplies {counts.length > 0 ? 'the other counts' : 'all its usual counts'}, such as by
            2
          </small>
          <input
            name="scale"
            inputMode="decimal"
            defaultValue={String(current?.scale ?? '')}
            autocomplete="off"
          />
        </label>
        <label>
          Mode
          <select name="shadow">
            <option value="">The policy's own</option>
            <option value="true" selected={current?.shadow === true}>
              Shadow: reject nothing
            </option>
            <option value="false" selected={current?.shadow === false}>
              Enforce
            </option>
          </select>
        </label>
      </div>
    </>
  );
}

/** The server checks it, and says what is wrong. */
function requestOf(form: FormData, proposal: Proposal): ChangeRequest {
  const { action, current } = proposal;
  const counts = action === 'override' ? countsOf(proposal) : [];
  const field = (name: string) => (form.get(name) as string | null)?.trim() || undefined;
  const given = counts.flatMap(({ name }, at) =>
    field(`count${at}`) ? [[name, field(`count${at}`)!] as const] : [],
  );
  const shadow = field('shadow');
  return {
    note: field('note'),
    for: field('for'),
    counts: given.length > 0 ? Object.fromEntries(given) : undefined,
    scale: field('scale'),
    shadow: shadow === undefined ? undefined : shadow === 'true',
    seen: action === 'override' || action === 'clear-override' ? (current ?? null) : undefined,
  };
}
