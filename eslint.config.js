import js from '@eslint/js';
import { defineConfig } from 'eslint/config';
import tseslint from 'typescript-eslint';

/** What each folder of the library may import: other folders, then packages. */
const layers = {
  options: [[], []],
  limits: [['options'], []],
  engine: [
    ['options', 'limits'],
    ['node:', 'ipaddr.js', '@js-sdsl/ordered-map'],
  ],
  stores: [
    ['options', 'limits', 'engine'],
    ['node:', 'ioredis', 'cluster-key-slot', '@msgpack/msgpack'],
  ],
  transports: [
    ['options', 'limits', 'engine'],
    ['node:', '@nestjs/', 'proxy-addr'],
  ],
  swagger: [
    ['options', 'limits', 'engine', 'transports'],
    ['node:', '@nestjs/common', '@nestjs/swagger'],
  ],
  nest: [
    ['options', 'limits', 'engine', 'stores', 'transports', 'swagger'],
    ['node:', '@nestjs/common', '@nestjs/core', 'rxjs', 'proxy-addr'],
  ],
  otel: [
    ['engine', 'nest'],
    ['@nestjs/common', '@opentelemetry/api'],
  ],
  dashboard: [
    ['options', 'limits', 'engine', 'stores', 'transports', 'swagger', 'nest'],
    ['node:', '@nestjs/common', '@nestjs/core'],
  ],
  throttler: [['options', 'limits', 'engine', 'transports', 'nest'], ['@nestjs/common']],
  testing: [
    ['options', 'limits', 'engine', 'stores', 'nest'],
    ['node:', '@nestjs/common', '@nestjs/core'],
  ],
  client: [[], []],
};

const importDirection = Object.entries(layers).map(([layer, [folders, packages]]) => {
  const barred = Object.keys(layers).filter((other) => other !== layer && !folders.includes(other));
  const message = `${layer}/ may import only: ${[...folders, ...packages].join(', ') || 'itself'}.`;
  const patterns = [
    { regex: `^(\\.\\./)+(${barred.join('|')})/`, message },
    { regex: `^(?!${['\\.', ...packages].join('|')})`, message },
  ];
  return {
    files: [`libs/rate-limiter/src/${layer}/**/*.ts`],
    ignores: ['**/*.spec.ts'],
    rules: { 'no-restricted-imports': ['error', { patterns }] },
  };
});

export default defineConfig(
  // apps/bench has its own dependencies, and so its own config.
  { ignores: ['**/dist', 'coverage', 'apps/bench', '**/dashboard/bundle.ts'] },
  js.configs.recommended,
  tseslint.configs.recommended,
  { rules: { curly: ['error', 'multi-line'] } },
  {
    files: ['**/*.js'],
    languageOptions: { globals: { process: 'readonly', console: 'readonly' } },
  },
  {
    files: ['libs/**/*.{ts,tsx}', 'apps/**/*.ts'],
    ignores: ['**/*.spec.ts'],
    extends: [tseslint.configs.recommendedTypeChecked],
    languageOptions: { parserOptions: { projectService: true } },
    rules: {
      'no-restricted-syntax': [
        'error',
        {
          selector: 'ExportNamedDeclaration > VariableDeclaration[kind!="const"]',
          message: 'The CommonJS build copies each export once, so an export must be a constant.',
        },
      ],
    },
  },
  importDirection,
);
