// node scripts/bundle.js <folder> writes the library's JavaScript into <folder>/esm and <folder>/cjs.
//
// The entries are bundled, as loading 170 small files would take an app three times as long.
// Code that several entries need goes into shared chunks, so a process has one copy of each class,
// and code behind an `import()`, such as the fail-over, stays in a chunk of its own.
//
// Both formats are needed: ESM alone fails under Nest 11's default jest, and CommonJS alone crashes
// a Nest 12 app on Node 20. esbuild splits only ESM, so the CommonJS is that output, converted.
import { readFileSync, writeFileSync } from 'node:fs';
import { join, resolve } from 'node:path';
import { build } from 'esbuild';
import ts from 'typescript';
import { entries, root, SOURCE } from './entries.js';

const TSCONFIG = join(root, 'tsconfig.json');
const COMMON = { absWorkingDir: root, platform: 'node', target: 'node20.19', sourcemap: true };

const folder = resolve(process.argv[2]);

const { metafile } = await build({
  ...COMMON,
  entryPoints: entries.map(({ source }) => source),
  outbase: SOURCE,
  outdir: join(folder, 'esm'),
  chunkNames: 'chunks/[name]-[hash]',
  format: 'esm',
  bundle: true,
  splitting: true,
  packages: 'external',
  metafile: true,
  plugins: [{ name: 'nest', setup: (it) => it.onLoad({ filter: /\.ts$/ }, loadForNest) }],
});
const { metafile: converted } = await build({
  ...COMMON,
  entryPoints: scriptsOf(metafile),
  outbase: join(folder, 'esm'),
  outdir: join(folder, 'cjs'),
  format: 'cjs',
  supported: { 'dynamic-import': false },
  // esbuild exports through getters, which makes a decision a fifth slower as it calls across chunks.
  // Plain values will do, as long as no module exports a variable that it later assigns.
  footer: {
    js: "module.exports = Object.defineProperty({ ...module.exports }, '__esModule', { value: true });",
  },
  metafile: true,
});
for (const file of scriptsOf(converted)) requireInPlace(file);
writeFileSync(join(folder, 'cjs/package.json'), '{ "type": "commonjs", "sideEffects": false }\n');

function scriptsOf({ outputs }) {
  const files = Object.keys(outputs).filter((file) => file.endsWith('.js'));
  return files.map((file) => join(root, file));
}

/** Keeps two things that Nest relies on and esbuild drops: decorator metadata and class names. */
function loadForNest({ path }) {
  const source = readFileSync(path, 'utf8');
  const hasDecorators = /^\s*@\w+\(/m.test(source);
  const code = hasDecorators ? withDecoratorMetadata(source, path) : source;
  return { contents: `${code}\n${restoringClassNames(source)}`, loader: 'ts' };
}

/** Only TypeScript itself writes `design:paramtypes`, by which Nest finds what to inject. */
function withDecoratorMetadata(source, fileName) {
  const { config } = ts.readConfigFile(TSCONFIG, ts.sys.readFile);
  const compilerOptions = {
    ...config.compilerOptions,
    module: 'esnext',
    outDir: undefined,
    inlineSourceMap: true,
    inlineSources: true,
  };
  return ts.transpileModule(source, { fileName, compilerOptions }).outputText;
}

/**
 * esbuild calls a class that refers to itself `_Name`, and one with a namesake `Name2`. Its own
 * `keepNames` would also redefine the name of each closure that a request creates.
 */
function restoringClassNames(source) {
  const classes = source.matchAll(/^(?:export )?(?:abstract )?class (\w+)/gm);
  return [...classes]
    .map(
      ([, name]) =>
        `if (${name}.name !== '${name}') Object.defineProperty(${name}, 'name', { value: '${name}' });`,
    )
    .join('\n');
}

/**
 * esbuild puts the `require()` of an `import()` in a callback, where an app's own bundler can't
 * see the `try` that makes an optional peer optional.
 */
function requireInPlace(file) {
  const late = 'Promise.resolve().then(() => __toESM(require(';
  // As long as what it replaces, so that the source map stays true.
  const inPlace = 'Promise.resolve(__toESM(require('.padStart(late.length);
  writeFileSync(file, readFileSync(file, 'utf8').replaceAll(late, inPlace));
}
