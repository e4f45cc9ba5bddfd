import { randomBytes } from 'node:crypto';
import type { ReplicatedMap, MapOptions } from '../../engine/replicated-map.js';
import type { AppState } from '../../nest/module/app-state.js';
import { DAY } from '../../options/duration.js';
import { show } from '../../options/setting.js';
import type { LoggedChange } from './views.js';
import { duration, effectOf } from './words.js';

const LOG_MAP: MapOptions = { name: 'log', max: 500, whenFull: 'dropOldest' };
const KEPT_MS = 30 * DAY;

/** Who has changed what in the dashboard, on any process, and what came of it. */
export class ChangeLog {
  private readonly map: ReplicatedMap<LoggedChange>;

  constructor(private readonly state: AppState) {
    this.map = state.replicatedMap(LOG_MAP);
  }

  async add(change: Omit<LoggedChange, 'at'>): Promise<void> {
    const { reporter, store } = this.state;
    const outcome = change.reach === 'unchanged' ? ', changed nothing' : '';
    // Like every line of the app's log, it holds no key and no label.
    reporter.log.log(
      `Dashboard: ${change.action} under policy ${show(change.policy)}, by ${show(change.by)}${outcome}.`,
    );
    const id = randomBytes(9).toString('base64url');
    await this.map.put(id, { ...change, at: store.clock.wallTime() }, KEPT_MS);
  }

  /** Newest first. */
  async read(): Promise<LoggedChange[]> {
    await this.map.refresh();
    // The ends go by the store's clock, which is the same for all.
    const entries = this.map.entries().map(([, entry]) => entry);
    return entries
      .reverse()
      .sort((one, other) => other.endsAt - one.endsAt)
      .map(({ value }) => ({ ...value, message: value.message ?? requestOf(value) }));
  }
}

/** For an entry that was stored with no answer: what the operator asked for. */
function requestOf(change: LoggedChange): string {
  const { action, forMs } = change;
  const deed = action === 'clear-override' ? 'end the override' : action;
  const time = forMs ? ` for ${duration(forMs)}` : '';
  return `Asked to ${deed}${time}${action === 'override' ? ` (${effectOf(change)})` : ''}.`;
}
