import type { MapOptions, MapEntry } from '../../engine/replicated-map.js';
import { systemClock, type Clock } from '../../engine/clock.js';
import { timeArgument } from './command.js';
import { EPOCH_KEY, ownKey } from './key-names.js';
import { READ_MAP, WRITE_MAP } from './lua/replicated-map.js';
import { scriptOf, type Script } from './scripts.js';
import type { Session } from './session.js';

const readScript = scriptOf(READ_MAP);
const writeScript = scriptOf(WRITE_MAP);

/** For how long one reading of Redis's clock is good. */
const CLOCK_READING_MS = 60_000;

/** One id's entry. */
export interface StoredEntry {
  readonly id: string;
  /** In microseconds, on Redis's clock. The other times are on this process's. */
  readonly madeAt: number;
  readonly keptUntil: number;
  /** Undefined for a tombstone, which stands for a deleted entry so that an older write of it loses. */
  readonly live: MapEntry<unknown> | undefined;
}

export interface Write extends StoredEntry {
  /** Whether a caller waits for the result. Only such a write can be refused for lack of room, or wins a close race. */
  readonly isAwaited: boolean;
}

/** Reads and writes the keys that hold one replicated map in Redis, and turns Redis's times into this process's and back. */
export class MapKeys {
  private readonly names: string[];
  /** The data epoch's key. Between two connections nothing else reads it, and LRU would evict it as idle. */
  private readonly epochKey: string;
  /** How far Redis's clock is ahead, and when and on which connection that was seen. */
  private reading = { lead: 0, at: -Infinity, disconnects: 0 };

  constructor(
    private readonly session: () => Session,
    prefix: string,
    private readonly clock: Clock,
    private readonly options: MapOptions,
  ) {
    this.epochKey = ownKey(prefix, '0', EPOCH_KEY);
    const suffixes = ['', ':entries', ':serials', ':ends'];
    this.names = suffixes.map((suffix) => ownKey(prefix, '0', `board:${options.name}${suffix}`));
  }

  get disconnects(): number {
    return this.session().disconnects;
  }

  /** No script, as every process reads the head twice a second. The read also keeps the other keys from looking idle to LRU. */
  async head() {
    const [head, ...sets] = this.names;
    return readHead(
      await this.session().aside((redis) => redis.get(head!, ...sets, this.epochKey)),
    );
  }

  /** A map that has a head always has entries too, unless a full Redis has evicted them. */
  async hasEntries(): Promise<boolean> {
    return (await this.session().aside((redis) => redis.sizeOfSet(this.names[1]!))) > 0;
  }

  /** How far Redis's clock is ahead. A write brings its own times, as it may be held up on its way. */
  async lead(): Promise<number> {
    const { at, disconnects } = this.reading;
    if (disconnects !== this.disconnects || systemClock.now() - at > CLOCK_READING_MS) {
      await this.read(0, 0);
    }
    return this.reading.lead;
  }

  async read(afterSerial: number, count: number) {
    const { head, list } = await this.run(readScript, afterSerial, count);
    const texts = list.filter((_, at) => at % 2 === 0);
    const entries = texts.flatMap((text) => this.entryOf(text) ?? []);
    const isLast = texts.length < count;
    return {
      epoch: head.epoch,
      entries,
      isLast,
      serial: isLast ? head.serial : Number(list.at(-1)),
    };
  }

  /** Gives for each write the entry that its id then has, or nothing if the map is full. */
  async write(writes: readonly Write[]) {
    const { max, whenFull } = this.options;
    const { lead } = this.reading;
    const encoded = writes.map(({ live, keptUntil, ...rest }) => ({
      ...rest,
      endsAt: live ? live.endsAt + lead : 0,
      keptUntil: keptUntil + lead,
      value: live && JSON.stringify(live.value),
    }));
    const args = [max, String(whenFull === 'dropOldest'), JSON.stringify(encoded)];
    const { head, list } = await this.run(writeScript, ...args);
    return { epoch: head.epoch, entries: list.map((text) => this.entryOf(text)) };
  }

  private async run(script: Script, ...args: (string | number)[]) {
    const { clock, disconnects } = this;
    const askedAt = clock.now();
    const reply = await this.session().aside((redis) =>
      redis.evaluate(script, this.names, [timeArgument(clock), ...args]),
    );
    const [now, head, list] = reply as [string, string, string[]];
    this.reading = { lead: Number(now) - askedAt, at: systemClock.now(), disconnects };
    return { head: readHead(head), list };
  }

  /** Undefined for text that is no entry. */
  private entryOf(text: string): StoredEntry | undefined {
    const { lead } = this.reading;
    try {
      type Fields = [number, number, number, string, unknown];
      const [madeAt, endsAt, keptUntil, id, value] = JSON.parse(text) as Fields;
      if (![madeAt, endsAt, keptUntil].every(Number.isSafeInteger)) return undefined;
      const live = value == null ? undefined : { value, endsAt: endsAt - lead };
      return { id, madeAt, keptUntil: keptUntil - lead, live };
    } catch {
      return undefined;
    }
  }
}

function readHead(head: string | null): { epoch: string; serial: number } {
  const [, epoch = '', serial = 0] = /^(\d+):(\d+)$/.exec(head ?? '') ?? [];
  return { epoch, serial: Number(serial) };
}
