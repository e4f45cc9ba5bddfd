import { availableParallelism } from 'node:os';
import { entries } from './scripts/entries.js';

// A folder with another version of Nest, for `test/brokers/older-nest.spec.ts`.
const { NEST_FROM } = process.env;

export default {
  roots: ['<rootDir>/libs', '<rootDir>/apps/demo', '<rootDir>/test'],
  testMatch: ['**/*.spec.ts'],
  globalTeardown: '<rootDir>/test/support/missing-programs.js',
  testSequencer: '<rootDir>/test/support/longest-first.js',
  // Most tests wait for servers, so one worker for each core would leave a third of the time idle.
  maxWorkers: availableParallelism() + 1,
  // A worker's heap keeps every test file's copy of Nest. Freeing a gigabyte at exit takes about the
  // half second that jest allows by default, and jest then reports a leak. So workers are replaced
  // before they grow that large, and the last ones get longer to exit.
  workerIdleMemoryLimit: '512MB',
  workerGracefulExitTimeout: 2000,
  testTimeout: 60_000,
  extensionsToTreatAsEsm: ['.ts'],
  transform: { '\\.ts$': ['ts-jest', { useESM: true }] },
  modulePaths: NEST_FROM ? ['<rootDir>/node_modules'] : [],
  moduleNameMapper: {
    ...(NEST_FROM && { '^@nestjs/(.*?)(\\.js)?$': `${NEST_FROM}/node_modules/@nestjs/$1` }),
    ...Object.fromEntries(entries.map(({ name, source }) => [`^${name}$`, `<rootDir>/${source}`])),
    // Jest can't require() an ES module before Node 24, so Fastify's middleware gets Nest's copy.
    '^path-to-regexp$': '<rootDir>/node_modules/path-to-regexp',
    // Likewise @fastify/static, which Mercurius loads, gets Express's copy.
    '^content-disposition$': '<rootDir>/node_modules/express/node_modules/content-disposition',
    '^(\\.{1,2}/.*)\\.js$': '$1',
  },
};
