import type { BoardTerms, Posting } from '../../engine/board.js';
import { systemClock, type Clock } from '../../engine/clock.js';
import { ownKey } from './key-names.js';
import { READ_BOARD, WRITE_BOARD } from './lua/board.js';
import { scriptOf } from './scripts.js';

const readScript = scriptOf(READ_BOARD);
const writeScript = scriptOf(WRITE_BOARD);

/** Commands that are safe to repeat, and so need no batch. They throw unless Redis can be trusted. */
export interface SideLink {
  /** Grows each time that the connection is lost. */
  readonly cuts: number;
  aside<T>(send: (commands: SideCommands) => Promise<T>): Promise<T>;
}

export interface SideCommands {
  get(key: string): Promise<string | null>;
  evaluate(script: typeof readScript, keys: string[], args: (string | number)[]): Promise<unknown>;
}

/** One id's entry in Redis. `keptUntil` and the posting's end are on this process's clock. */
export interface BoardEntry {
  readonly id: string;
  /** In microseconds, on Redis's clock. */
  readonly madeAt: number;
  readonly keptUntil: number;
  readonly writer: string;
  readonly posting: Posting<unknown> | undefined;
}

/** A `fresh` write always wins. The others win over entries that were made before them. */
export interface Write {
  readonly id: string;
  readonly kind: 'fresh' | 'late' | 'lost';
  /** The JSON that ends its entry. */
  readonly tail: string;
  /** 0 takes the posting down. */
  readonly forMs: number;
  readonly keptMs: number;
  readonly ageMs: number;
  /** When the entry that it replaced here was made. */
  readonly after: number;
  readonly madeAt: string | undefined;
}

/** The keys that hold one board in Redis. */
export class BoardKeys {
  private readonly names: string[];

  constructor(
    private readonly link: () => SideLink,
    prefix: string,
    private readonly clock: Clock,
    private readonly terms: BoardTerms,
  ) {
    const suffixes = ['', ':entries', ':serials', ':ends'];
    this.names = suffixes.map((suffix) => ownKey(prefix, '0', `board:${terms.name}${suffix}`));
  }

  get cuts(): number {
    return this.link().cuts;
  }

  /** A plain read, as every process makes it twice a second. */
  async head() {
    return readHead(await this.link().aside((redis) => redis.get(this.names[0]!)));
  }

  async read(afterSerial: number, count: number) {
    const [now, head, page] = await this.run(readScript, afterSerial, count);
    const entries = page.filter((_, at) => at % 2 === 0);
    return { now: Number(now), ...readHead(head), entries, lastSerial: Number(page.at(-1)) };
  }

  async write(writer: string, writes: readonly Write[]) {
    const { max, whenFull } = this.terms;
    const args = [max, String(whenFull === 'dropOldest'), writer, JSON.stringify(writes)];
    const [now, epoch, results] = await this.run(writeScript, ...args);
    return { now: Number(now), epoch, results };
  }

  private run(script: typeof readScript, ...args: (string | number)[]) {
    const time = this.clock === systemClock ? -1 : this.clock.now();
    const reply = this.link().aside((redis) => redis.evaluate(script, this.names, [time, ...args]));
    return reply as Promise<[string, string, string[]]>;
  }
}

/** `offset` leads from Redis's clock to this process's. Undefined for text that is no entry. */
export function readEntry(text: string, offset: number): BoardEntry | undefined {
  try {
    type Fields = [number, number, number, string, string, unknown];
    const [madeAt, endsAt, keptUntil, writer, id, value] = JSON.parse(text) as Fields;
    if (![madeAt, endsAt, keptUntil].every(Number.isSafeInteger)) return undefined;
    const posting = value == null ? undefined : { value, endsAt: endsAt + offset };
    return { id, madeAt, keptUntil: keptUntil + offset, writer, posting };
  } catch {
    return undefined;
  }
}

function readHead(head: string | null): { epoch: string; serial: number } {
  const [, epoch = '', serial = 0] = /^(\d+):(\d+)$/.exec(head ?? '') ?? [];
  return { epoch, serial: Number(serial) };
}
