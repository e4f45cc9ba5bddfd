// Builds what is published: dist/esm and dist/cjs, each with source maps and type declarations.
import { execFileSync } from 'node:child_process';
import { cpSync, rmSync } from 'node:fs';
import './bundle-dashboard.js';

const node = (...args) => execFileSync(process.execPath, args, { stdio: 'inherit' });

for (const folder of ['dist/esm', 'dist/cjs']) rmSync(folder, { recursive: true, force: true });
// Checking the types is left to `npm run typecheck`.
node(
  'node_modules/typescript/bin/tsc',
  '-p',
  'libs/rate-limiter/tsconfig.lib.json',
  '--emitDeclarationOnly',
  '--noCheck',
);
// The same declarations serve both formats: the nearest package.json tells TypeScript which it is.
cpSync('dist/esm', 'dist/cjs', { recursive: true });
node('scripts/bundle.js', 'dist');
