import { useContext, useEffect, useRef } from 'preact/hooks';
import { Status, type ChangeAnswer } from '../server.js';

/** The server's answer to a change, or with no `reach` the reason why there is none. */
export type Outcome = Pick<ChangeAnswer, 'message'> & Partial<ChangeAnswer> & { target?: string };

/** An outage that was over before any poll saw it leaves its notice for this many polls. */
const POLLS_TO_READ = 5;

/** Names its target, as a slow answer may come when the operator is on another page. */
export function OutcomeBanner({ outcome, onEnd }: { outcome: Outcome; onEnd: () => void }) {
  const { reach, message, target } = outcome;
  const status = useContext(Status);
  const banner = useRef<HTMLDivElement>(null);
  useEffect(() => void banner.current!.scrollIntoView({ block: 'nearest' }), []);
  const pollsLeft = useRef(POLLS_TO_READ);
  // What was said of an outage is over with it. The log still has it.
  useEffect(() => {
    const isOfOutage = reach === 'nowhereYet' || (reach === 'here' && status?.store === 'redis');
    if (!status?.isStoreUp) pollsLeft.current = 0;
    else if (isOfOutage && pollsLeft.current-- === 0) onEnd();
  }, [status]);
  const tone = reach === 'everywhere' ? 'done' : reach ? 'warning' : 'bad';
  return (
    <div ref={banner} class={`banner ${tone}`}>
      <b>{target}</b>
      <p>{message}</p>
    </div>
  );
}
