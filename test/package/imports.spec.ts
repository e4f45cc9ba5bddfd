import { readdirSync, readFileSync } from 'node:fs';
import { dirname, join } from 'node:path';

const SOURCE = 'libs/rate-limiter/src';

/** Includes `import type`, and `import()` as a call or as a type. */
function importsOf(file, text = readFileSync(file, 'utf8')) {
  const paths = text.matchAll(/(?:from |import |import\(\s*)'(\.[^']*)\.js'/g);
  return [...paths].map(([, path]) => join(dirname(file), `${path}.ts`));
}

it('an app on the memory store loads nothing of the fail-over or of Redis', () => {
  const loaded = new Set([join(SOURCE, 'index.ts')]);
  for (const file of loaded) {
    const text = readFileSync(file, 'utf8').replace(/^(import|export) type [^;]*;|import\(/gm, '');
    for (const next of importsOf(file, text)) loaded.add(next);
  }
  expect(loaded).toContain(join(SOURCE, 'stores/memory/memory-store.ts'));
  expect([...loaded].filter((file) => /stores\/(failover|redis)/.test(file))).toEqual([]);
});

it('no file of the library imports itself by way of others, not even for a type', () => {
  const files = readdirSync(SOURCE, { recursive: true }).filter((name) => name.endsWith('.ts'));
  const cycles = [];
  const done = new Set();
  const visit = (file, path) => {
    if (path.includes(file)) cycles.push([...path.slice(path.indexOf(file)), file].join(' → '));
    else if (!done.has(file)) for (const next of importsOf(file)) visit(next, [...path, file]);
    done.add(file);
  };
  for (const name of files) visit(join(SOURCE, name), []);
  expect([files.length > 100, cycles]).toEqual([true, []]);
});
