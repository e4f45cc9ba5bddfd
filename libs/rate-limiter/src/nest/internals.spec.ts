import { ApolloDriver } from '@nestjs/apollo';
import * as common from '@nestjs/common';
import { APP_GUARD, ApplicationConfig, ModulesContainer, RouterModule } from '@nestjs/core';
import * as graphql from '@nestjs/graphql';
import { EventPattern, MessagePattern } from '@nestjs/microservices';
import { Test } from '@nestjs/testing';
import { SubscribeMessage, WebSocketGateway } from '@nestjs/websockets';
import * as internals from './internals.js';

const { Controller, Get, Global, HttpCode, Injectable, Module, Post, Scope, Sse } = common;
const { metadata } = internals;

let app;
afterEach(() => app?.close());

/** Builds an app in which a global module's provider runs `atBuild` from its constructor. */
async function build(parts, atBuild?) {
  @Global()
  @Module({
    providers: [
      {
        provide: 'builder',
        inject: [ModulesContainer, ApplicationConfig],
        useFactory: atBuild ?? (() => 0),
      },
    ],
  })
  class Builder {}
  const module = await Test.createTestingModule({
    ...parts,
    imports: [Builder, ...(parts.imports ?? [])],
  }).compile();
  app = module.createNestApplication({ logger: false });
  await app.listen(0, '127.0.0.1');
  return app.get(ModulesContainer);
}

it("finds what Nest's decorators leave", () => {
  @graphql.ObjectType('Subscription')
  class Named {}
  @Controller('all')
  @WebSocketGateway()
  @graphql.Resolver(() => Named)
  class All {
    @Post('a') post() {}
    @Get() @HttpCode(204) get() {}
    @Sse() sse() {}
    @EventPattern('a') event() {}
    @MessagePattern('a') request() {}
    @SubscribeMessage('a') message() {}
    @graphql.Query(() => String) query() {}
    @graphql.ResolveField(() => String) field() {}
    @graphql.ResolveReference() reference() {}
  }
  const { post, get, sse, event, request, message, query, field, reference } = All.prototype;
  expect([metadata('path', All), metadata('path', post), metadata('method', post)]).toEqual([
    'all',
    'a',
    common.RequestMethod.POST,
  ]);
  expect([post, get, sse].map(internals.successStatusOf)).toEqual([201, 204, 200]);
  expect([event, request].map((each) => metadata('rpcKind', each) === internals.RPC_EVENT)).toEqual(
    [true, false],
  );
  expect(metadata('resolverType', query)).toBe('Query');
  const flags = {
    sse,
    isGateway: All,
    isMessage: message,
    resolverTypeReference: All,
    resolvesField: field,
    resolvesReference: reference,
  };
  expect(Object.entries(flags).filter(([name, target]) => !metadata(name, target))).toEqual([]);
});

it('sees classes, tokens, scopes and module paths while providers are being built', async () => {
  const token = Symbol();
  @Controller()
  class Routes {}
  @Injectable()
  class Made {}
  @Module({ controllers: [Routes] })
  class Admin {}
  const providers = [
    { provide: 'made', useFactory: () => new Made() },
    { provide: token, useFactory: () => 0, scope: Scope.REQUEST },
  ];
  let early;
  const imports = [Admin, RouterModule.register([{ path: 'admin', module: Admin }])];
  const container = await build({ imports, providers }, (modules) => {
    early = {
      classes: [...internals.classesOf(modules, false)],
      tokens: internals.providerTokens(modules),
    };
  });
  const { module, isController } = early.classes.find(({ type }) => type === Routes);
  expect([
    isController,
    internals.modulePathsOf(Routes, [module], container.applicationId),
  ]).toEqual([true, ['/admin']]);
  expect([early.tokens.includes(token), internals.isRequestScoped(container, token)]).toEqual([
    true,
    true,
  ]);
  const hasMade = (classes) => classes.some(({ type }) => type === Made);
  expect([hasMade(early.classes), hasMade([...internals.classesOf(container, true)])]).toEqual([
    false,
    true,
  ]);
});

it('adds guards and an interceptor that run in their places', async () => {
  const order = [];
  const guard = (name) => ({ canActivate: () => order.push(name) > 0 });
  class Provided {
    canActivate() {}
  }
  @Controller()
  @common.UseGuards(guard('class'))
  class Routes {
    @Get() @common.UseGuards(guard('method')) index() {}
  }
  const providers = [{ provide: APP_GUARD, useValue: guard('APP_GUARD') }];
  await build({ controllers: [Routes], providers }, (modules, config) => {
    const { module } = [...internals.classesOf(modules, false)].find(({ type }) => type === Routes);
    const intercept = (_, next) => (order.push('interceptor'), next.handle());
    internals.addFirstGlobalGuard(config, guard('first'));
    internals.addEnhancer('guards', Routes, Provided, 'first');
    internals.provideGuard(module, Provided, guard('provided'));
    internals.addEnhancer('guards', Routes.prototype.index, guard('last'), 'last');
    internals.addEnhancer('interceptors', Routes.prototype.index, { intercept }, 'last');
  });
  await fetch(await app.getUrl(), { headers: { connection: 'close' } });
  expect(order).toEqual([
    'first',
    'APP_GUARD',
    'provided',
    'class',
    'method',
    'last',
    'interceptor',
  ]);
});

it('runs a hook before those of imported modules on close', async () => {
  const order = [];
  @Module({
    providers: [{ provide: 'other', useValue: { onModuleDestroy: () => order.push('other') } }],
  })
  class Other {}
  await build({ imports: [Other] }, (modules) =>
    internals.runFirstOnClose(modules, () => order.push('ours')),
  );
  await app.close();
  expect(order).toEqual(['ours', 'other']);
});

it("is handed a gateway's server, and finds GraphQL's option", async () => {
  @WebSocketGateway()
  class Gateway {
    afterInit = (server) => servers.push(server);
  }
  const servers = [];
  const options = {
    driver: ApolloDriver,
    typeDefs: 'type Query { a: Int }',
    fieldResolverEnhancers: ['guards'],
  };
  const container = await build(
    { imports: [graphql.GraphQLModule.forRoot(options)], providers: [Gateway] },
    () => internals.onGatewayServer(Gateway, (server) => servers.push(server)),
  );
  expect([servers.length, new Set(servers).size]).toEqual([2, 1]);
  expect(internals.fieldResolverEnhancers(container)).toEqual(['guards']);
});

it('hears of a handler being called, after its pipes', async () => {
  const order = [];
  @Controller()
  class Routes {
    @Get() index(@common.Query({ transform: () => order.push('pipe') }) query) {
      order.push(`${this.constructor.name} ${query}`);
    }
  }
  await build({ controllers: [Routes] });
  internals.onHandlerCall(Routes.prototype.index, () => order.push('listener'));
  await fetch(await app.getUrl());
  expect(order).toEqual(['pipe', 'listener', 'Routes 1']);
});
