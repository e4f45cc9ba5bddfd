import { execFile } from 'node:child_process';
import { cpSync, existsSync, mkdtempSync, readdirSync, readFileSync } from 'node:fs';
import { renameSync, rmSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { fileURLToPath } from 'node:url';
import { samplesOf } from '../../scripts/manual.js';
import { hasRedis, RedisServer } from '../support/redis-server.js';

// These tests take dist/ as it is, and need the npm registry.

const TIMEOUT_MS = 300_000;
const NEST_PACKAGES = [
  'microservices',
  'platform-fastify',
  'platform-socket.io',
  'platform-ws',
  'terminus',
  'websockets',
];
const CLIENTS = ['@types/ws@8', 'socket.io-client@4', 'ws@8'];

/** Each has the packages and the number of tests of its own `optional` folder, beside the shared one. Those may import a guide's samples. */
const COMMONJS_APPS = [
  {
    version: 11,
    packages: ['@nestjs/swagger@11', 'ioredis@5', '@rekog/mcp-nest@2.0.9', 'zod@4'],
    tests: 2,
    guide: 'mcp',
  },
  {
    version: 10,
    packages: [
      '@nestjs/swagger@7',
      'ioredis@5.3',
      '@nestjs/throttler@6',
      '@ts-rest/nest@3.52',
      '@ts-rest/core@3.52',
      'zod@3',
    ],
    tests: 38,
  },
];

const here = fileURLToPath(new URL('.', import.meta.url));
const root = join(here, '../..');
const manifestIn = (folder) => JSON.parse(readFileSync(join(folder, 'package.json'), 'utf8'));

/** Gives a command's output, or throws all that it printed. */
function run(cwd, command, args, env = {}) {
  const options = { cwd, env: { ...process.env, ...env }, timeout: TIMEOUT_MS };
  return new Promise((resolve, reject) =>
    execFile(command, args, options, (error, stdout) =>
      error ? reject(new Error(error.message + stdout)) : resolve(stdout.trim()),
    ),
  );
}

const runBin = (cwd, name, args, env?) => run(cwd, join(cwd, 'node_modules/.bin', name), args, env);
const install = (app, ...packages) =>
  run(app, 'npm', [
    'install',
    '--ignore-scripts',
    '--prefer-offline',
    '--no-audit',
    '--no-fund',
    ...packages,
  ]);

/** An app's specs are kept as `*.check.ts`, out of the reach of this repository's jest. */
function addSources(app, folder) {
  const src = join(app, 'src');
  cpSync(join(here, folder), src, { recursive: true });
  for (const name of readdirSync(src)) {
    renameSync(join(src, name), join(src, name.replace('.check.ts', '.spec.ts')));
  }
}

async function passedTests(app, env?) {
  const output = await runBin(
    app,
    'jest',
    ['--json', '-i', '--forceExit', '--testTimeout=20000'],
    env,
  );
  return JSON.parse(output).numPassedTests;
}

let workspace;
let tarball;
let packedFiles;

beforeAll(async () => {
  workspace = mkdtempSync(join(tmpdir(), 'nestjs-sluice-'));
  const pack = ['pack', '--ignore-scripts', '--json', '--pack-destination', workspace];
  const [{ filename, files }] = JSON.parse(await run(root, 'npm', pack));
  tarball = join(workspace, filename);
  packedFiles = files.map(({ path }) => path);
}, TIMEOUT_MS);

afterAll(() => rmSync(workspace, { recursive: true, force: true }), TIMEOUT_MS);

describe('the tarball', () => {
  test('holds only the library', () => {
    const sourceOf = (path) =>
      path.replace(
        /^dist\/(?:esm|cjs)\/(.*?)\.(?:js|js\.map|d\.ts)$/,
        'libs/rate-limiter/src/$1.ts',
      );
    const isCode = (path) =>
      sourceOf(path) !== path && !path.includes('.spec.') && existsSync(join(root, sourceOf(path)));
    const isChunk = (path) => /^dist\/(esm|cjs)\/chunks\/[\w-]+\.js(\.map)?$/.test(path);
    const isProse = (path) => ['README.md', 'CHANGELOG.md'].includes(path);
    expect(packedFiles).toEqual(expect.arrayContaining(['dist/esm/index.js', 'dist/cjs/index.js']));
    expect(
      packedFiles.filter((path) => !isCode(path) && !isChunk(path) && !isProse(path)).sort(),
    ).toEqual(['LICENSE', 'dist/cjs/package.json', 'package.json']);
  });

  test(
    'passes publint',
    async () => {
      expect(await runBin(root, 'publint', [tarball, '--strict'])).toContain('All good');
    },
    TIMEOUT_MS,
  );

  test(
    'has the right types under every module resolution',
    async () => {
      expect(await runBin(root, 'attw', [tarball])).toContain('No problems found');
    },
    TIMEOUT_MS,
  );
});

/** Sets the app up before its block's tests, and adds the checks that all apps share. */
function installedApp(name, nestVersion, sources) {
  const folder = () => join(workspace, name);

  beforeAll(async () => {
    for (const file of ['package.json', 'tsconfig.json']) {
      cpSync(join(here, name, file), join(folder(), file));
    }
    addSources(folder(), 'common');
    addSources(folder(), sources);
    await install(folder(), tarball, 'esbuild@0', 'webpack@5', '@types/express@5');
    // With no optional peer there, the library's own declarations have to check as well.
    await runBin(folder(), 'tsc', ['--skipLibCheck', 'false']);
  }, TIMEOUT_MS);

  test('has its version of Nest, and no optional peer', () => {
    const modules = join(folder(), 'node_modules');
    expect(parseInt(manifestIn(join(modules, '@nestjs/core')).version)).toBe(nestVersion);
    const peers = Object.keys(manifestIn(root).peerDependenciesMeta);
    expect(peers.filter((peer) => existsSync(join(modules, peer)))).toEqual([]);
  });

  test(
    'boots, returns a 429 and exits',
    async () => {
      expect(await run(folder(), process.execPath, ['dist/main.js'])).toBe(
        '200,200,429 api,AppController.get',
      );
    },
    TIMEOUT_MS,
  );

  test(
    'runs as one file, minified by esbuild or packed by webpack, with no setting for us',
    async () => {
      cpSync(join(here, 'bundle.cjs'), join(folder(), 'bundle.cjs'));
      const out = join(workspace, `${name}-bundles`);
      await run(folder(), process.execPath, ['bundle.cjs', out]);
      for (const file of ['esbuild.cjs', 'webpack.cjs']) {
        expect(await run(out, process.execPath, [file])).toBe('200,200,429 api,AppController.get');
      }
    },
    TIMEOUT_MS,
  );

  return folder;
}

describe('a Nest 12 ESM app', () => {
  const app = installedApp('nest12', 12, 'nest12/src');

  test(
    'uses the testing kit and the client',
    async () => {
      expect(await run(app(), process.execPath, ['dist/with-kit.js'])).toBe('200,200,429,200');
    },
    TIMEOUT_MS,
  );

  test(
    'has its controllers left alone, as it has no Swagger',
    async () => {
      expect(await run(app(), process.execPath, ['dist/untouched.js'])).toBe('false,false');
    },
    TIMEOUT_MS,
  );
});

describe.each(COMMONJS_APPS)(
  'a Nest $version CommonJS app',
  ({ version, packages, tests, guide }) => {
    const app = installedApp(`nest${version}`, version, 'commonjs');

    test(
      'uses the testing kit and the client under its default jest',
      async () => {
        expect(await passedTests(app())).toBe(1);
      },
      TIMEOUT_MS,
    );

    test(
      'compiles and works with the optional packages',
      async () => {
        const ofNest = NEST_PACKAGES.map((name) => `@nestjs/${name}@${version}`);
        await install(app(), ...ofNest, ...CLIENTS, ...packages);
        addSources(app(), 'optional');
        addSources(app(), `nest${version}/optional`);
        for (const [nth, code] of (guide ? samplesOf(`docs/guides/${guide}.md`) : []).entries()) {
          writeFileSync(join(app(), `src/${guide}-sample-${nth}.ts`), code);
        }
        await runBin(app(), 'tsc', ['--noEmit']);
        const redis = hasRedis ? await RedisServer.start() : undefined;
        try {
          expect(await passedTests(app(), { TEST_REDIS_URL: redis?.url })).toBe(
            tests + (redis ? 21 : 20),
          );
        } finally {
          await redis?.stop();
        }
      },
      TIMEOUT_MS,
    );
  },
);
