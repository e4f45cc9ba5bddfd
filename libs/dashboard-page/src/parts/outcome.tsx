import { useContext, useEffect, useRef } from 'preact/hooks';
import { Status, type ChangeAnswer } from '../server.js';

/** The server's answer to a change, or with no `reach` the reason why there is none. */
export type Outcome = Pick<ChangeAnswer, 'message'> & Partial<ChangeAnswer>;

const TONES = { everywhere: 'done', here: 'warning', nowhereYet: 'warning', unchanged: 'warning' };

export function OutcomeBanner({ outcome, onEnd }: { outcome: Outcome; onEnd: () => void }) {
  const { reach, message } = outcome;
  const isStoreUp = useContext(Status)?.isStoreUp;
  const hasBeenDown = useRef(false);
  // What was said of an outage is over with it. The log still has it.
  useEffect(() => {
    if (isStoreUp === false) hasBeenDown.current = true;
    else if (hasBeenDown.current && (reach === 'here' || reach === 'nowhereYet')) onEnd();
  });
  return <p class={`banner ${reach ? TONES[reach] : 'bad'}`}>{message}</p>;
}
