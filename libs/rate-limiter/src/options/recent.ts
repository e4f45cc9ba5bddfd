/**
 * Copies text that will be kept. V8 stores a substring of 13 characters or more as a view of its source, so a
 * key that was cut from a header of 8 KB would keep all 8 KB alive.
 */
export function ownCopy(text: string): string {
  return text.length < 13 ? text : [text[0], text.slice(1)].join('');
}

/** Keeps results by text, in two generations: what is not used while the newer one fills up is forgotten. */
export class Recent<T> {
  private newer = new Map<string, T>();
  private older = this.newer;

  constructor(private readonly generation: number) {}

  get(text: string, make: (text: string) => T): T {
    let result = this.newer.get(text);
    if (result !== undefined) return result;
    const own = ownCopy(text);
    result = this.older.get(own) ?? make(own);
    if (this.newer.size >= this.generation) {
      [this.older, this.newer] = [this.newer, new Map<string, T>()];
    }
    this.newer.set(own, result);
    return result;
  }
}

/** Gives a function that keeps its latest results, for work on text that callers send again and again. */
export function keepingRecent<T>(work: (text: string) => T): (text: string) => T {
  const recent = new Recent<T>(5000);
  return (text) => recent.get(text, work);
}

/** Gives a function that makes one value for each object, and keeps that value as long as the object lives. */
export function oncePer<Key extends object, T>(make: (key: Key) => T): (key: Key) => T {
  const made = new WeakMap<Key, T>();
  return (key) => {
    let value = made.get(key);
    if (value === undefined) made.set(key, (value = make(key)));
    return value;
  };
}
