import 'reflect-metadata';
import { ApolloDriver } from '@nestjs/apollo';
import { applyDecorators, Controller, Get, Module, UnauthorizedException } from '@nestjs/common';
import { APP_GUARD, NestFactory } from '@nestjs/core';
import { GraphQLModule, Query, Resolver } from '@nestjs/graphql';
import { FastifyAdapter } from '@nestjs/platform-fastify';

// It is CommonJS, and can require Nest only once that has loaded.
const { SkipThrottle, Throttle } = await import('@nestjs/throttler');

export const setup = JSON.parse(process.argv[2]);

const requestOf = (context) => context.getArgByIndex(2)?.req ?? context.getArgByIndex(0);

/** What both libraries are given. */
export const options = {
  list: [{ limit: 3, ttl: 60_000 }],
  named: [
    { limit: '3', ttl: '60000' },
    { name: 'short', limit: 5, ttl: 2000 },
    { name: 'quiet', limit: 99, ttl: 90_000, setHeaders: false },
  ],
  functions: {
    throttlers: [
      {
        limit: async (context) => (requestOf(context).user.id === 'pro' ? 4 : 2),
        ttl: () => 60_000,
      },
    ],
    getTracker: (request) => request.user.id,
    skipIf: (context) => requestOf(context).user.id === 'admin',
    ignoreUserAgents: [/googlebot/gi],
    errorMessage: (_, { tracker, limit, ttl, timeToBlockExpire }) =>
      `${tracker} has ${limit} in ${ttl} ms. Wait ${timeToBlockExpire} s.`,
  },
  generated: {
    throttlers: [{ limit: 3, ttl: 10_000 }],
    generateKey: (_, tracker, name) => `${name} ${tracker}`,
    errorMessage: 'Slow down',
  },
}[setup.options];

const Tight = () => applyDecorators(Throttle({ default: { limit: 1, ttl: 10_000 } }));
const blocking = (blockDuration) => ({ default: { limit: 1, ttl: 10_000, blockDuration } });
const byTeam = (request) => request.headers.team;

@Controller()
class Routes {
  @Get('plain') plain() {}
  @Get('other') other() {}
  @Get('tight') @Tight() tight() {}
  @Get('both')
  @Throttle({ default: { limit: 9, ttl: 30_000 }, short: { limit: 2, ttl: 5000 } })
  both() {}
  @Get('only-limit') @Throttle({ default: { limit: 1 } }) onlyLimit() {}
  @Get('no-values') @Throttle({ default: {}, unknown: { limit: 1 } }) noValues() {}
  @Get('long-block') @Throttle(blocking(90_000)) longBlock() {}
  @Get('no-block') @Throttle(blocking(0)) noBlock() {}
  @Get('short-block') @Throttle(blocking(1000)) shortBlock() {}
  @Get('team') @Throttle({ default: { limit: () => 1, getTracker: byTeam } }) team() {}
  @Get('skip-default') @SkipThrottle() skipDefault() {}
  @Get('skip-short') @SkipThrottle({ short: true }) skipShort() {}
  @Get('skip-all') @SkipThrottle({ default: true, short: true, quiet: true }) skipAll() {}
}

@Controller('class')
@Tight()
class Overridden {
  @Get('a') a() {}
  @Get('b') b() {}
  @Get('two') @Throttle({ default: { limit: 2 } }) two() {}
  @Get('short') @Throttle({ short: { limit: 4 } }) short() {}
}

@Controller('heir')
class Heir extends Overridden {}

@Controller('pooled')
@Throttle({ default: { limit: 2, generateKey: (_, tracker) => `pool ${tracker}` } })
class Pooled {
  @Get('a') a() {}
  @Get('b') b() {}
}

@Controller('skipped')
@SkipThrottle()
class Skipped {
  @Get('a') a() {}
  @Get('b') @SkipThrottle({ default: false }) b() {}
  @Get('c') @Tight() c() {}
}

@Resolver()
class Fields {
  @Query('plain') plain() {}
  @Query('tight') @Tight() tight() {}
  @Query('free') @SkipThrottle() free() {}
}

const authGuard = {
  canActivate(context) {
    const request = requestOf(context);
    if (request.headers.user === 'nobody') throw new UnauthorizedException();
    request.user = { id: request.headers.user };
    return true;
  },
};

/** Serves the one set of controllers on a library. `advance` moves that library's time. */
export async function serve({ limiter, guards = [], advance }) {
  @Module({
    imports: [
      limiter,
      GraphQLModule.forRoot({
        driver: ApolloDriver,
        typeDefs: 'type Query { plain: String tight: String free: String }',
        includeStacktraceInErrorResponses: false,
        context: (first, reply) => (reply ? { req: first, res: reply } : first),
      }),
    ],
    controllers: [Routes, Overridden, Heir, Pooled, Skipped],
    providers: [Fields, { provide: APP_GUARD, useValue: authGuard }, ...guards],
  })
  class AppModule {}

  const adapter = setup.adapter === 'fastify' ? [new FastifyAdapter()] : [];
  const app = await NestFactory.create(AppModule, ...adapter, { logger: false });
  await app.listen(0, '127.0.0.1');
  const commands = { url: () => app.getUrl(), advance };
  process.on('message', async ([name, ...args]) =>
    process.send({ result: await commands[name](...args) }),
  );
  process.send({});
}
