import type { Clock } from './clock.js';
import { Channel } from './report/events.js';

const SWEEP_MS = 60_000;

/** What tells one board from another. */
export interface BoardTerms {
  /** Part of its keys in Redis. */
  readonly name: string;
  readonly max: number;
  readonly whenFull: 'refuse' | 'dropOldest';
  /** Whether every process keeps its copy up to date. Other boards are read by `refresh`. */
  readonly isFollowed?: boolean;
}

export interface Posting<T> {
  readonly value: T;
  /** On the store's clock. */
  readonly endsAt: number;
}

/** `unstored` while only this process has a change. */
export type Posted = 'stored' | 'unstored' | 'full';

/**
 * A bounded map of JSON values that expire, which the apps on one store share: overrides, and what
 * the dashboard shows. Reading costs no round trip. This one lives in memory.
 */
export class Board<T> {
  /** The id of each posting that is made, replaced or taken down. One that expires says nothing. */
  readonly changes = new Channel<string>();
  private readonly postings = new Map<string, Posting<T>>();
  private sweptAt = 0;

  constructor(
    protected readonly clock: Clock,
    protected readonly terms: BoardTerms,
    /** False beside a store that has no boards. */
    private readonly isOfStore = true,
  ) {}

  get(id: string): Posting<T> | undefined {
    const posting = this.postings.get(id);
    return posting && posting.endsAt > this.clock.now() ? posting : undefined;
  }

  /** The latest change comes last. */
  entries(): [string, Posting<T>][] {
    this.sweep();
    return [...this.postings];
  }

  values(): T[] {
    return this.entries().map(([, { value }]) => value);
  }

  /** Keeps a value for so long, or with none takes the posting down. It holds here at once. */
  post(id: string, value: T | undefined, forMs = 0): Promise<Posted> {
    const { max, whenFull } = this.terms;
    const needsRoom = value !== undefined && whenFull === 'refuse' && !this.postings.has(id);
    if (needsRoom && this.postings.size >= max) {
      this.sweep();
      if (this.postings.size >= max) return Promise.resolve('full');
    }
    const posting = value === undefined ? undefined : { value, endsAt: this.clock.now() + forMs };
    this.set(id, posting);
    return this.publish(id, posting);
  }

  /** Learns what other processes have posted, if the store can be reached. */
  refresh(): Promise<void> {
    return Promise.resolve();
  }

  clear(): void {
    for (const id of this.postings.keys()) this.set(id, undefined);
  }

  // eslint-disable-next-line @typescript-eslint/no-unused-vars -- a shared board sends them
  protected publish(_id: string, _posting: Posting<T> | undefined): Promise<Posted> {
    return Promise.resolve(this.isOfStore ? 'stored' : 'unstored');
  }

  protected set(id: string, posting: Posting<T> | undefined): void {
    const { postings, terms } = this;
    const wasThere = postings.delete(id);
    if (posting) postings.set(id, posting);
    if (posting || wasThere) this.changes.emit(id);
    if (this.clock.now() >= this.sweptAt + SWEEP_MS) this.sweep();
    if (postings.size > terms.max && terms.whenFull === 'dropOldest') {
      postings.delete(postings.keys().next().value!);
    }
  }

  protected sweep(): void {
    const now = this.clock.now();
    this.sweptAt = now;
    for (const [id, { endsAt }] of this.postings) if (endsAt <= now) this.postings.delete(id);
  }
}

/** A store's boards, each made when it is first asked for. */
export class Boards<B extends Board<unknown>> {
  private readonly byName = new Map<string, B>();

  constructor(private readonly make: (terms: BoardTerms) => B) {}

  get all(): B[] {
    return [...this.byName.values()];
  }

  get<T>(terms: BoardTerms): Board<T> {
    if (!this.byName.has(terms.name)) this.byName.set(terms.name, this.make(terms));
    return this.byName.get(terms.name) as Board<T>;
  }
}
