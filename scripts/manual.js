// Reads the manual's pages and their TypeScript samples, for the docs check and for tests.
import { readdirSync, readFileSync } from 'node:fs';

/** Paths from the repository's root. */
export function pages() {
  const docs = readdirSync('docs', { recursive: true }).filter((name) => name.endsWith('.md'));
  return [
    'README.md',
    'CHANGELOG.md',
    'apps/demo/README.md',
    ...docs.map((name) => `docs/${name}`),
  ];
}

/** Each sample is padded, so that the line of an error is its line in the page. */
export function samplesOf(page) {
  const text = readFileSync(page, 'utf8');
  return [...text.matchAll(/^```ts\n(.*?)^```/gms)].map(
    ({ 1: code, index }) => '\n'.repeat(text.slice(0, index).split('\n').length) + code,
  );
}
