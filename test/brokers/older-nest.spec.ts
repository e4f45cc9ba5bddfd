import { execFile } from 'node:child_process';
import { mkdtempSync, rmSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { fileURLToPath } from 'node:url';
import { promisify } from 'node:util';

// Runs the other tests of this folder on the oldest Nest 11. It needs the npm registry.

const VERSION = '11.0.1';
const PACKAGES = [
  'common',
  'core',
  'microservices',
  'platform-express',
  'platform-fastify',
  'testing',
];
const SUITES = ['grpc', 'kafka', 'rabbitmq'];
const TIMEOUT_MS = 400_000;

const run = promisify(execFile);
const root = fileURLToPath(new URL('../..', import.meta.url));

it(
  `brokers and gRPC work on Nest ${VERSION}`,
  async () => {
    const folder = mkdtempSync(join(tmpdir(), 'sluice-nest-'));
    try {
      // Their peers, such as rxjs and kafkajs, come from this project.
      const flags = ['--ignore-scripts', '--prefer-offline', '--legacy-peer-deps', '--no-audit'];
      const packages = PACKAGES.map((name) => `@nestjs/${name}@${VERSION}`);
      await run('npm', ['install', '--prefix', folder, ...flags, ...packages]);
      const jest = ['--experimental-vm-modules', 'node_modules/jest/bin/jest.js', '--json', '-w=3'];
      const { stdout } = await run(
        process.execPath,
        [...jest, ...SUITES.map((name) => `test/brokers/${name}`)],
        { cwd: root, env: { ...process.env, NEST_FROM: folder }, maxBuffer: 2 ** 26 },
      );
      expect(JSON.parse(stdout)).toMatchObject({
        success: true,
        numTotalTestSuites: SUITES.length,
      });
    } finally {
      rmSync(folder, { recursive: true, force: true });
    }
  },
  TIMEOUT_MS,
);
