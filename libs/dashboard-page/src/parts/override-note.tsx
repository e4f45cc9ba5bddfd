import type { OverrideView } from '../server.js';
import { duration, effectOf } from '../words.js';
import { ActionButton } from './action-button.js';

/** An override that is in force. `isBeaten` if the key has one of its own as well. */
export function OverrideNote({
  override,
  isBeaten,
}: {
  override: OverrideView;
  isBeaten?: boolean;
}) {
  const { id, endsInMs, by, note } = override;
  return (
    <div class="banner row">
      <p>
        <strong>Override for {id ? 'this key' : 'all keys'}:</strong>{' '}
        <bdi>{effectOf(override)}</bdi>. Ends in {duration(endsInMs)}.
        {isBeaten && " The key's own comes first."}
        <br />
        <span class="muted">
          By <bdi>{by ?? 'the app'}</bdi>
          {note && (
            <>
              : <bdi>{note}</bdi>
            </>
          )}
        </span>
      </p>
      <EndButton override={override} />
    </div>
  );
}

export function EndButton({ override }: { override: OverrideView }) {
  const { policy, id, label } = override;
  return (
    <ActionButton
      action="clear-override"
      policy={policy}
      choice={id ? { id } : undefined}
      label={label}
      current={override}
    >
      End now
    </ActionButton>
  );
}
