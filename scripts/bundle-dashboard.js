// Bundles the dashboard's page into a module of the library, so that an app serves it with no file to
// find at run time, also from a bundle of its own.
import { readFileSync, writeFileSync } from 'node:fs';
import { buildSync } from 'esbuild';

const BUNDLED = ['preact', 'uplot'];

const { outputFiles } = buildSync({
  entryPoints: ['libs/dashboard-page/src/main.tsx'],
  outdir: 'page',
  write: false,
  bundle: true,
  minify: true,
  format: 'esm',
  target: 'es2022',
  legalComments: 'none',
});
const textOf = (ending) => outputFiles.find(({ path }) => path.endsWith(ending)).text;
// A browser hashes a script with its line breaks made alike.
const licences = BUNDLED.map(
  (name) => `${name}\n${readFileSync(`node_modules/${name}/LICENSE`, 'utf8')}`,
)
  .join('\n')
  .replaceAll('\r', '');

writeFileSync(
  'libs/rate-limiter/src/dashboard/bundle.ts',
  `// Made by scripts/bundle-dashboard.js from libs/dashboard-page.
export const SCRIPT: string = ${JSON.stringify(`${textOf('.js')}/*\n${licences}*/`)};
export const STYLE: string = ${JSON.stringify(textOf('.css'))};
`,
);
