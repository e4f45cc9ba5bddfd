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
    writeFileSync(`${folder}/${basename(page)}.${++count}.ts`, `${padding}${code}export {};\n`);
  }
}

const config = {
  extends: '../../tsconfig.json',
  compilerOptions: { noEmit: true, declaration: true, paths: {} },
  include: ['.'],
  exclude: [],
};
writeFileSync(`${folder}/tsconfig.json`, JSON.stringify(config));
const { status } = spawnSync(process.execPath, ['node_modules/typescript/bin/tsc', '-p', folder], {
  stdio: 'inherit',
});
console.log(`Checked ${count} samples.`);
process.exitCode = status ?? 1;
