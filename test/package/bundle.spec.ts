import { execFile } from 'node:child_process';
import { cpSync, readdirSync, readFileSync } from 'node:fs';
import { join } from 'node:path';
import { fileURLToPath } from 'node:url';
import { promisify } from 'node:util';
import { build } from 'esbuild';
import { entries, SOURCE } from '../../scripts/entries.js';
import { buildPackage, removePackage } from '../support/worker.js';

const read = (path) => readFileSync(path, 'utf8');

let folder;
beforeAll(async () => {
  folder = await buildPackage();
  cpSync('test/package/inspect-bundle.js', join(folder, 'inspect-bundle.js'));
}, 60_000);
afterAll(removePackage);

/** The source files that went into some built files, once for each copy. */
const sourcesOf = (files) =>
  files
    .flatMap((file) => JSON.parse(read(`${file}.map`)).sources)
    .map((path) => path.split(`${SOURCE}/`)[1]);

describe.each([
  ['import', 'dist/esm'],
  ['require', 'dist/cjs'],
])('the bundle, loaded by %s', (how, dist) => {
  let found;
  beforeAll(async () => {
    const args = [
      '--enable-source-maps',
      'inspect-bundle.js',
      how,
      ...entries.map(({ name }) => name),
    ];
    found = JSON.parse(
      (await promisify(execFile)(process.execPath, args, { cwd: folder, maxBuffer: 2 ** 24 }))
        .stdout,
    );
  }, 60_000);

  const ours = (urls) =>
    urls
      .filter((url) => url.includes('/sluice-package-') && url.includes('/dist/'))
      .map((url) => fileURLToPath(url));

  it('gives an app that loads every entry one copy of each class', () => {
    const loaded = ours(found.ofAllEntries);
    expect(loaded.filter((file) => !file.includes(dist))).toEqual([]);
    expect(sourcesOf(loaded)).toEqual(
      expect.arrayContaining(['options/setting.ts', 'stores/redis/redis-store.ts']),
    );
    // Also in the chunks that are loaded on demand.
    const built = readdirSync(join(folder, dist), { recursive: true }).filter((name) =>
      name.endsWith('.js'),
    );
    const sources = sourcesOf(built.map((name) => join(folder, dist, name))).filter(Boolean);
    expect(sources.filter((source, at) => sources.indexOf(source) !== at)).toEqual([]);
  });

  it('keeps names, and the metadata by which Nest injects', () => {
    expect(found).toMatchObject({
      acquired: true,
      misnamed: [],
      injected: ['AppState', 'Installer', 'ApplicationConfig'],
    });
  });

  it('gives an app on the memory store nothing of the fail-over, Redis, Swagger or fromThrottler', () => {
    const sources = sourcesOf(ours(found.ofMemoryApp));
    expect(sources).toContain('stores/memory/memory-store.ts');
    expect(sources.filter((file) => /^(stores\/(failover|redis)|throttler)/.test(file))).toEqual(
      [],
    );
    expect(found.ofMemoryApp.filter((url) => /ioredis|msgpack|swagger\/.*\.js$/.test(url))).toEqual(
      [],
    );
  });

  it("brings none of Swagger's code into an app's own bundle", async () => {
    const { metafile } = await build({
      entryPoints: [join(folder, dist, 'index.js')],
      external: ['common', 'core', 'microservices', 'websockets'].map((name) => `@nestjs/${name}`),
      bundle: true,
      platform: 'node',
      write: false,
      metafile: true,
      logLevel: 'error',
    });
    const ofSwagger = Object.keys(metafile.inputs).filter((file) => /@nestjs.swagger/.test(file));
    expect(ofSwagger).toEqual([expect.stringContaining('/package.json')]);
  });

  it('gives its 429s to an app that loads Swagger only after it has started', () => {
    const { paths, components } = found.document;
    expect(Object.keys(paths['/'].get.responses)).toEqual(['200', '429']);
    expect(components.schemas.RateLimitRejection.required).toContain('policy');
  });

  it.each([
    ['options/setting.ts', 'SettingError('],
    ['nest/module/rate-limiter.module.ts', "within('RateLimiterModule.forRootAsync'"],
  ])('maps a stack trace to the line in %s', (file, code) => {
    const [, line] = found.stack.match(new RegExp(`${SOURCE}/${file}:(\\d+)`));
    expect(read(join(SOURCE, file)).split('\n')[line - 1]).toContain(code);
  });

  it('has a client that loads nothing else, and so runs in a browser', () => {
    const client = read(join(folder, dist, 'client/index.js'));
    expect(client).toContain('function retryingFetch');
    expect(client).not.toMatch(/^import |\b(import|require)\(/m);
  });
});

it('lists the same entries for Node, for older TypeScript resolution and for our own code', () => {
  const { exports, typesVersions } = JSON.parse(read('package.json'));
  const subpaths = entries.slice(1).map(({ name }) => name.replace('nestjs-sluice/', ''));
  expect(typesVersions['*']).toEqual(
    Object.fromEntries(subpaths.map((path) => [path, [exports[`./${path}`].require.types]])),
  );
  expect(JSON.parse(read('tsconfig.json')).compilerOptions.paths).toEqual(
    Object.fromEntries(entries.map(({ name, source }) => [name, [`./${source}`]])),
  );
});
