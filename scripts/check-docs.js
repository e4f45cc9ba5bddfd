// Type-checks every TypeScript sample of the README and docs/, each as a module of its own.
// They import the built package, as a user does, so run `npm run build` first.
import { spawnSync } from 'node:child_process';
import { mkdirSync, readdirSync, readFileSync, rmSync, writeFileSync } from 'node:fs';
import { basename } from 'node:path';

const folder = 'dist/samples';
rmSync(folder, { recursive: true, force: true });
mkdirSync(folder, { recursive: true });

const pages = ['README.md', ...readdirSync('docs').map((name) => `docs/${name}`)];
let count = 0;
for (const page of pages.filter((name) => name.endsWith('.md'))) {
  const text = readFileSync(page, 'utf8');
  for (const { 1: code, index } of text.matchAll(/^```ts\n(.*?)^```/gms)) {
    // Padded, so that the line of an error is its line in the page.
    const padding = '\n'.repeat(text.slice(0, index).split('\n').length);
    // What one sample adds to a module's types must not bind the others.
    const kind = code.includes('declare module') ? 'alone' : 'plain';
    writeFileSync(
      `${folder}/${basename(page)}.${++count}.${kind}.ts`,
      `${padding}${code}export {};\n`,
    );
  }
}

for (const kind of ['plain', 'alone']) {
  const config = {
    extends: '../../tsconfig.json',
    compilerOptions: { noEmit: true, declaration: true, paths: {} },
    include: [`*.${kind}.ts`],
    exclude: [],
  };
  writeFileSync(`${folder}/tsconfig.json`, JSON.stringify(config));
  const tsc = ['node_modules/typescript/bin/tsc', '-p', folder];
  if (spawnSync(process.execPath, tsc, { stdio: 'inherit' }).status !== 0) process.exitCode = 1;
}
console.log(`Checked ${count} samples.`);
