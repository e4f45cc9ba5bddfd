import 'reflect-metadata';
import { ApolloDriver } from '@nestjs/apollo';
import { applyDecorators, Controller, Get, Module, UnauthorizedException } from '@nestjs/common';
import { APP_GUARD, NestFactory } from '@nestjs/core';
import { GraphQLModule, Query, Resolver } from '@nestjs/graphql';
import { FastifyAdapter } from '@nestjs/platform-fastify';

export const setup = JSON.parse(process.argv[2]);

const authGuard = {
  canActivate(context) {
    const request = context.getArgByIndex(2)?.req ?? context.getArgByIndex(0);
    if (request.headers.user === 'nobody') throw new UnauthorizedException();
    request.user = { id: request.headers.user };
    return true;
  },
};

/** Serves the one app. `marks` has each library's decorators, and `advance` moves its time. */
export async function serve({ limiter, guards = [], marks, advance }) {
  const Mark = (name) => applyDecorators(...marks[name]);

  @Controller()
  class Routes {
    @Get('plain') plain() {}
    @Get('other') other() {}
    @Get('tight') @Mark('tight') tight() {}
    @Get('both') @Mark('both') both() {}
    @Get('long-block') @Mark('longBlock') longBlock() {}
    @Get('no-block') @Mark('noBlock') noBlock() {}
    @Get('short-block') @Mark('shortBlock') shortBlock() {}
    @Get('skip-default') @Mark('skipDefault') skipDefault() {}
    @Get('skip-short') @Mark('skipShort') skipShort() {}
    @Get('skip-all') @Mark('skipAll') skipAll() {}
  }

  @Controller('class')
  @Mark('tight')
  class Overridden {
    @Get('a') a() {}
    @Get('b') b() {}
  }

  @Controller('skipped')
  @Mark('skipDefault')
  class Skipped {
    @Get('a') a() {}
    @Get('b') @Mark('unskip') b() {}
  }

  @Resolver()
  class Fields {
    @Query('plain') plain() {}
    @Query('tight') @Mark('tight') tight() {}
    @Query('free') @Mark('skipAll') free() {}
  }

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
    controllers: [Routes, Overridden, Skipped],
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
