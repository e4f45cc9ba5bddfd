/* eslint-disable @typescript-eslint/no-require-imports, no-undef */
// Bundles the compiled app as for Lambda. Only Nest's own optional imports are let off.
const esbuild = require('esbuild');
const webpack = require('webpack');

const out = process.argv[2];
const isNests = (folder) => /node_modules.@nestjs/.test(folder);
const isMissing = (name, folder) => {
  try {
    return !require.resolve(name, { paths: [folder] });
  } catch {
    return true;
  }
};
const mayLack = (name, folder) =>
  /^[@a-z]/.test(name) && isNests(folder) && isMissing(name, folder);

const forNest = {
  name: 'nest',
  setup: (build) =>
    build.onResolve({ filter: /./ }, ({ path, resolveDir }) =>
      mayLack(path, resolveDir) ? { path, external: true } : undefined,
    ),
};

void esbuild.build({
  entryPoints: ['dist/main.js'],
  outfile: `${out}/esbuild.cjs`,
  bundle: true,
  platform: 'node',
  minify: true,
  keepNames: true,
  logLevel: 'error',
  plugins: [forNest],
});

const config = {
  mode: 'production',
  target: 'node',
  entry: './dist/main.js',
  output: { path: out, filename: 'webpack.cjs', asyncChunks: false },
  optimization: { minimize: false },
  plugins: [new webpack.IgnorePlugin({ checkResource: mayLack })],
};
webpack(config, (error, stats) => {
  if (error || stats.hasErrors()) throw error ?? new Error(stats.toString('errors-only'));
});
