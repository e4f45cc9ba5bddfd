// Run by bundle.spec.ts inside a built package, with `import` or `require` and the entries' names.
// It prints what an app that loads the entries in that way finds.
import { Session } from 'node:inspector';
import { createRequire } from 'node:module';
import { Controller, Get } from '@nestjs/common';
import { NestFactory } from '@nestjs/core';

const [how, ...names] = process.argv.slice(2);
const load = how === 'import' ? (name) => import(name) : createRequire(import.meta.url);

const scripts = [];
const debug = new Session();
debug.connect();
debug.on('Debugger.scriptParsed', ({ params }) => scripts.push(params.url));
debug.post('Debugger.enable');

const { RateLimiterModule, RateLimiterService } = await load('nestjs-sluice');
class Routes {
  index() {}
}
Reflect.decorate(
  [Get()],
  Routes.prototype,
  'index',
  Object.getOwnPropertyDescriptor(Routes.prototype, 'index'),
);
Controller()(Routes);
const imports = [RateLimiterModule.forRoot({ globalPolicy: 'test', policies: { test: '1/hour' } })];
const app = await NestFactory.create(
  { module: class {}, imports, controllers: [Routes] },
  { logger: false },
);
await app.init();
const { acquired } = await app.get(RateLimiterService).policy('test').tryAcquire('key');
const ofMemoryApp = [...scripts];

const { SwaggerModule } = await load('@nestjs/swagger');
const document = SwaggerModule.createDocument(app, { openapi: '3.0.0', info: {} });
await app.close();

const misnamed = [];
for (const entry of names) {
  for (const [name, value] of Object.entries(await load(entry))) {
    if (typeof value === 'function' && value.name !== name) misnamed.push(name);
  }
}

let stack;
try {
  RateLimiterModule.forRootAsync({ unknown: true });
} catch (error) {
  stack = error.stack;
}

const injected = Reflect.getMetadata('design:paramtypes', RateLimiterService).map(
  ({ name }) => name,
);
console.log(
  JSON.stringify({
    acquired,
    document,
    ofMemoryApp,
    ofAllEntries: scripts,
    misnamed,
    stack,
    injected,
  }),
);
