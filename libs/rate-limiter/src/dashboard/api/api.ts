import type { Limiter } from '../../engine/admission/limiter.js';
import { shortNameOf } from '../../engine/policy/key-id.js';
import type { AppState } from '../../nest/module/app-state.js';
import type { Installer } from '../../nest/module/installer.js';
import { oneOf, within } from '../../options/setting.js';
import { LastHour } from '../traffic/last-hour.js';
import type { Recorder } from '../traffic/recorder.js';
import { topBy } from '../traffic/reports.js';
import { ChangeLog } from './change-log.js';
import { makeChange } from './changes.js';
import { chooseKey } from './chosen-key.js';
import { keyViewOf } from './key-view.js';
import { policyViewOf, summaryOf } from './policy-view.js';
import { Scene } from './scene.js';
import type {
  Action,
  ChangeAnswer,
  ChangesView,
  KeyView,
  LoggedChange,
  PolicySummary,
  PolicyView,
  StatusView,
  TopKey,
} from './views.js';

const MAX_LISTED = 200;

/** What the page can ask and do, with nothing of HTTP. */
export class Api {
  private readonly log: ChangeLog;

  constructor(
    private readonly state: AppState,
    private readonly installer: Installer,
    private readonly recorder: Recorder,
  ) {
    this.log = new ChangeLog(state);
  }

  /** Inline policies too, which an app's own code can't name. */
  limiter(name: string): Limiter | undefined {
    return this.state.registry.limiters.find(({ policy }) => policy?.name === name);
  }

  async status(): Promise<Omit<StatusView, 'operator' | 'readOnly'>> {
    const { settings } = this.state;
    const isUp = this.state.isStoreUp();
    const [scene, isStoreUp] = await Promise.all([this.look(), isUp]);
    const processes = Math.max(1, scene.hour.processes.length);
    const { evictionPolicy } = (settings.store ?? {}) as { evictionPolicy?: string };
    const countsSince = scene.store === 'redis' ? undefined : this.recorder.startedAt;
    return { store: scene.store, isStoreUp, processes, countsSince, evictionPolicy };
  }

  async policies(): Promise<PolicySummary[]> {
    const scene = await this.look();
    const built = this.state.registry.limiters.filter(({ policy }) => policy);
    return built.map((limiter) => summaryOf(limiter, scene));
  }

  async policy(limiter: Limiter): Promise<PolicyView> {
    return policyViewOf(limiter, await this.look(), this.installer.plans);
  }

  async top(limiter: Limiter, by: unknown): Promise<TopKey[]> {
    const order = within('by', () => oneOf('rejected', 'shadowed', 'admitted')(by ?? 'rejected'));
    const keys = (await this.look()).hour.keysOf(limiter.policy.name);
    // A script may hand a label to a limiter, which takes an IPv6 network with no prefix.
    return topBy([...keys.values()], order).map(({ id, label, admitted, rejected, shadowed }) => ({
      label: label ?? shortNameOf(id),
      admitted,
      rejected,
      shadowed: shadowed || undefined,
    }));
  }

  async key(limiter: Limiter, choice: unknown): Promise<KeyView> {
    const scene = await this.look(this.log.read());
    return keyViewOf(limiter, chooseKey(limiter, choice, scene), scene);
  }

  async changes(): Promise<ChangesView> {
    const scene = await this.look(this.log.read());
    const { overrides } = this.state;
    const newest = overrides
      .list(MAX_LISTED)
      .reverse()
      .map((listed) => scene.viewOf(listed));
    return { overrides: newest, overrideCount: overrides.size, log: scene.log };
  }

  async change(
    limiter: Limiter,
    action: Action,
    request: unknown,
    by: string,
  ): Promise<ChangeAnswer> {
    const change = await makeChange(limiter, action, request, by, await this.look(this.log.read()));
    await this.log.add(change);
    return { reach: change.reach, message: change.message };
  }

  /** In an outage, the scene is what this process has. With the log, it knows more keys by name. */
  private async look(log?: Promise<LoggedChange[]>): Promise<Scene> {
    const { recorder, state } = this;
    recorder.report();
    await Promise.all([recorder.map.refresh(), state.overrides.refresh()]);
    const hour = new LastHour(recorder.map.values(), state.store.clock.wallTime());
    return new Scene(state, recorder, hour, (await log) ?? []);
  }
}
