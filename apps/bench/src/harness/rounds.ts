import { randomInt } from 'node:crypto';

/** Measures each entrant once a round, in a new order each time. Gives each one's samples. */
export async function interleave<Entrant, Sample>(
  entrants: readonly Entrant[],
  rounds: number,
  measure: (entrant: Entrant) => Promise<Sample>,
): Promise<Sample[][]> {
  const samples = entrants.map((): Sample[] => []);
  for (let round = 0; round < rounds; round++) {
    const waiting = [...entrants.entries()];
    while (waiting.length > 0) {
      const [index, entrant] = waiting.splice(randomInt(waiting.length), 1)[0]!;
      samples[index]!.push(await measure(entrant));
    }
  }
  return samples;
}
