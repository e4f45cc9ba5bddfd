// The package's entries, read from `exports` in package.json. The build, jest and the tests of the
// package all take the list from here.
import { readFileSync } from 'node:fs';
import { fileURLToPath, URL } from 'node:url';

export const root = fileURLToPath(new URL('..', import.meta.url));
export const SOURCE = 'libs/rate-limiter/src';

const manifest = JSON.parse(readFileSync(`${root}package.json`, 'utf8'));

/** For example `{ name: 'nestjs-sluice/otel', source: 'libs/rate-limiter/src/otel/index.ts' }`. */
export const entries = Object.entries(manifest.exports)
  .filter(([, target]) => target.import)
  .map(([subpath, target]) => ({
    name: manifest.name + subpath.slice(1),
    source: target.import.default.replace('./dist/esm', SOURCE).replace(/\.js$/, '.ts'),
  }));
