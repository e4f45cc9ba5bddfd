/** V8 keeps a substring of 13 characters or more as a view that pins the whole of its source. */
export function ownCopy(text: string): string {
  return text.length < 13 ? text : [text[0], text.slice(1)].join('');
}

const MAX_RESULTS = 5000;

/** Gives a function that keeps its latest results, for work on text that callers send again and again. */
export function keepingRecent<T>(work: (text: string) => T): (text: string) => T {
  // Two generations: what was not used while the newer one filled up is forgotten.
  let recent = new Map<string, T>();
  let older = recent;
  return (text) => {
    let result = recent.get(text);
    if (result !== undefined) return result;
    const own = ownCopy(text);
    result = older.get(own) ?? work(own);
    if (recent.size >= MAX_RESULTS) [older, recent] = [recent, new Map<string, T>()];
    recent.set(own, result);
    return result;
  };
}
