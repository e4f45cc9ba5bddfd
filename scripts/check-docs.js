// Type-checks every TypeScript sample of the README and docs/, each as a module of its own.
// They import the built package, as a user does, so run `npm run build` first.
import { spawnSync } from 'node:child_process';
import { mkdirSync, rmSync, writeFileSync } from 'node:fs';
import { basename } from 'node:path';
import { pages, samplesOf } from './manual.js';

const folder = 'dist/samples';
rmSync(folder, { recursive: true, force: true });
mkdirSync(folder, { recursive: true });

// What the samples of tests take from a reader's project.
writeFileSync(`${folder}/app.module.ts`, 'export class AppModule {}');
writeFileSync(
  `${folder}/jest.plain.ts`,
  `declare global {
    const it: typeof import('@jest/globals').it;
    const expect: typeof import('@jest/globals').expect;
  }
  export {};`,
);

let count = 0;
// The MCP guide needs packages for Nest 11, so test/installed compiles and runs its samples.
for (const page of pages().filter((name) => basename(name) !== 'mcp.md')) {
  for (const code of samplesOf(page)) {
    // What one sample adds to a module's types must not bind the others.
    const kind = code.includes('declare module') ? 'alone' : 'plain';
    writeFileSync(`${folder}/${basename(page)}.${++count}.${kind}.ts`, `${code}export {};\n`);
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
