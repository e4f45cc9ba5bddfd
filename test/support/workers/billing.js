// The recipe for a paid API, as a process. It writes what its handlers use, and its mails, to a file.
import 'reflect-metadata';
import { appendFileSync } from 'node:fs';
import { setTimeout } from 'node:timers/promises';
import { BadRequestException, Body, Controller, Module, Post } from '@nestjs/common';
import { NestFactory } from '@nestjs/core';
import {
  byUser,
  CurrentLease,
  EnableRateLimiting,
  fixedWindow,
  RateLimiterModule,
  RateLimiterService,
  slidingWindow,
  tokenBucket,
} from 'nestjs-sluice';
import { RedisStore } from 'nestjs-sluice/redis';

const { url, books, monthly } = JSON.parse(process.argv[2]);
const write = (line) => appendFileSync(books, `${line}\n`);

const reserve = ({ data }) => ({ input: data.input, output: data.maxTokens });
const perMinute = [
  slidingWindow('100000/minute', { name: 'requests' }),
  tokenBucket('10000000/minute', { name: 'input', unit: 'input' }),
  tokenBucket('10000000/minute', { name: 'output', unit: 'output' }),
];
const policies = {
  key: { key: byUser((user) => user.key), reserve, limits: perMinute },
  project: { key: byUser((user) => user.project), reserve, limits: perMinute },
  organisation: {
    key: byUser((user) => user.organisation),
    reserve,
    limits: ({ user }) => [
      ...perMinute,
      fixedWindow(`${monthly}/month`, {
        name: 'plan',
        unit: 'output',
        align: 'calendar',
        anchor: user.subscribedAt,
        timeZone: 'America/New_York',
        alertAt: 0.8,
      }),
    ],
    onAlert: ({ quota }) => write(`mail ${quota.used}`),
  },
};

class Completions {
  async create({ output }, lease) {
    await setTimeout(30);
    write(`used ${output}`);
    await lease.settle({ output });
  }
}
const validation = {
  transform(body) {
    if (body.isInvalid) throw new BadRequestException();
    return body;
  },
};
const { prototype } = Completions;
Body(validation)(prototype, 'create', 0);
CurrentLease()(prototype, 'create', 1);
Reflect.decorate(
  [Post(), EnableRateLimiting(Object.keys(policies))],
  prototype,
  'create',
  Object.getOwnPropertyDescriptor(prototype, 'create'),
);
Controller()(Completions);

class AppModule {}
const getUser = ({ data }) => data.user;
const limits = RateLimiterModule.forRoot({ store: new RedisStore({ url }), getUser, policies });
Module({ imports: [limits], controllers: [Completions] })(AppModule);
const app = await NestFactory.create(AppModule, { logger: false });
await app.listen(0, '127.0.0.1');

const service = app.get(RateLimiterService);
const commands = {
  url: () => app.getUrl(),
  peek: (user) => service.policy('organisation').peek(user.organisation, { user }),
  close: () => app.close(),
};
process.on('message', async ([name, ...args]) =>
  process.send({ result: await commands[name](...args) }),
);
process.send({});
