import * as net from 'node:net';
import * as common from '@nestjs/common';
import * as core from '@nestjs/core';
import * as microservices from '@nestjs/microservices';
import * as nestTesting from '@nestjs/testing';
import * as websockets from '@nestjs/websockets';
import * as sluice from 'nestjs-sluice';
import * as redis from 'nestjs-sluice/redis';
import * as testing from 'nestjs-sluice/testing';
import ts from 'typescript';
import { samplesOf } from '../../scripts/manual.js';
import { call, closeAfterTest, recordingLogger } from '../support/app.js';

const MODULES = {
  'node:net': net,
  '@nestjs/common': common,
  '@nestjs/core': core,
  '@nestjs/microservices': microservices,
  '@nestjs/testing': nestTesting,
  '@nestjs/websockets': websockets,
  'nestjs-sluice': sluice,
  'nestjs-sluice/redis': redis,
  'nestjs-sluice/testing': testing,
};

/** Runs a page's nth sample, and gives its exports. `names` has what it declares, or imports from elsewhere. */
export function runSample(page, nth = 0, names = {}) {
  const code = ts.transpile(samplesOf(`docs/${page}.md`)[nth], {
    module: ts.ModuleKind.CommonJS,
    target: ts.ScriptTarget.ES2022,
    experimentalDecorators: true,
    emitDecoratorMetadata: true,
  });
  const scope = { ...names, exports: {}, require: (name) => MODULES[name] ?? names };
  new Function(...Object.keys(scope), code)(...Object.values(scope));
  return scope.exports;
}

/** Runs the test that a sample defines. */
export function runSampleTest(page, nth, names = {}) {
  let test;
  runSample(page, nth, { ...names, it: (_title, body) => (test = body) });
  return test();
}

/** Starts an app that has its own `forRoot`, on a manual clock. */
export async function startWithRoot(root, controllers) {
  const clock = new testing.ManualClock();
  const builder = nestTesting.Test.createTestingModule({ imports: [root], controllers });
  testing.overrideRateLimiter(builder, { store: new sluice.MemoryStore({ clock }) });
  const module = await builder.setLogger(recordingLogger()).compile();
  const app = closeAfterTest(module.createNestApplication());
  await app.listen(0, '127.0.0.1');
  const url = await app.getUrl();
  return { app, clock, send: (init = {}) => call(url, init) };
}
