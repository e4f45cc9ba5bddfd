// Builds the library twice: ESM alone fails under Nest 11's default jest, and CommonJS alone
// crashes a Nest 12 app on Node 20.
import { execFileSync } from 'node:child_process';
import { readdirSync, readFileSync, rmSync, writeFileSync } from 'node:fs';
import './bundle-dashboard.js';

for (const [folder, config] of [
  ['dist/esm', 'libs/rate-limiter/tsconfig.lib.json'],
  ['dist/cjs', 'libs/rate-limiter/tsconfig.cjs.json'],
]) {
  rmSync(folder, { recursive: true, force: true });
  execFileSync(process.execPath, ['node_modules/typescript/bin/tsc', '-p', config], {
    stdio: 'inherit',
  });
}
writeFileSync('dist/cjs/package.json', '{ "type": "commonjs", "sideEffects": false }\n');

// tsc puts the require() of an import() in a callback, where bundlers can't see the `try` that
// makes an optional peer optional.
const LATE_REQUIRE = /Promise\.resolve\(\)\.then\(\(\) => __importStar\((require\('.+?'\))\)\)/g;
for (const name of readdirSync('dist/cjs', { recursive: true })) {
  if (!name.endsWith('.js')) continue;
  const file = `dist/cjs/${name}`;
  writeFileSync(file, readFileSync(file, 'utf8').replace(LATE_REQUIRE, 'Promise.resolve($1)'));
}
