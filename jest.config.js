const source = '<rootDir>/libs/rate-limiter/src';

export default {
  roots: ['<rootDir>/libs', '<rootDir>/apps/demo', '<rootDir>/test'],
  testMatch: ['**/*.spec.ts'],
  testTimeout: 30_000,
  extensionsToTreatAsEsm: ['.ts'],
  transform: { '\\.ts$': ['ts-jest', { useESM: true }] },
  moduleNameMapper: {
    '^nestjs-sluice$': `${source}/index.ts`,
    '^nestjs-sluice/redis$': `${source}/stores/redis/index.ts`,
    '^nestjs-sluice/(otel|client|testing)$': `${source}/$1/index.ts`,
    '^(\\.{1,2}/.*)\\.js$': '$1',
  },
};
