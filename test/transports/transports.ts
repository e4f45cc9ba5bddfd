import { ApolloDriver } from '@nestjs/apollo';
import { Controller, UnauthorizedException } from '@nestjs/common';
import { Args, GraphQLModule, Mutation, Resolver } from '@nestjs/graphql';
import { MercuriusDriver } from '@nestjs/mercurius';
import { MessagePattern, Payload, RpcException, Transport } from '@nestjs/microservices';
import { WsAdapter } from '@nestjs/platform-ws';
import { Test } from '@nestjs/testing';
import { MessageBody, SubscribeMessage, WebSocketGateway, WsException } from '@nestjs/websockets';
import { MemoryStore, RateLimiterModule, RateLimiterService } from 'nestjs-sluice';
import { ManualClock } from 'nestjs-sluice/testing';
import { closeAfterTest, recordingLogger, startApp } from '../support/app.js';
import { connectGraphql, connectSocketIo, connectTcp, connectWs } from './clients.js';

// Each transport has the decorators that make a class a handler of it, what an auth guard does
// there, and `start`, which serves such a class and gives a `connect`.

function gateway(name, connect, useAdapter?) {
  return {
    name,
    type: 'ws',
    Host: WebSocketGateway,
    Handle: SubscribeMessage,
    Data: MessageBody,
    dataOf: (context) => context.switchToWs().getData(),
    signIn: (context, user) => (context.switchToWs().getClient().user = user),
    denial: () => new WsException('Denied'),
    async start(options, host, { providers = [], configure, ...setup } = {}) {
      const started = await startApp(options, {
        ...setup,
        providers: [host, ...providers],
        configure: (app) => (useAdapter?.(app), configure?.(app)),
      });
      return { ...started, connect: (init?) => connect(started.url, init) };
    },
  };
}

const FIELD = '(user: String, tag: String, deny: Boolean, fail: Boolean, slow: Boolean): String';
const typeDefs = `type Query { ping: String } type Mutation { work${FIELD} free${FIELD} }`;

function graphql(name, driver, adapter) {
  return {
    name,
    type: 'graphql',
    driver,
    adapter,
    Host: Resolver,
    Handle: Mutation,
    Data: Args,
    dataOf: (context) => context.getArgByIndex(1),
    signIn: (context, user) => (context.getArgByIndex(2).req.user = user),
    denial: () => new UnauthorizedException(),
    async start(options, host, { providers = [], ...setup } = {}) {
      const started = await startApp(options, {
        ...setup,
        adapter,
        imports: [GraphQLModule.forRoot({ driver, typeDefs })],
        providers: [host, ...providers],
      });
      return { ...started, connect: (init?) => connectGraphql(started.url, init) };
    },
  };
}

const TCP = { transport: Transport.TCP, options: { host: '127.0.0.1', port: 0 } };

function microservice(name, start) {
  return {
    name,
    type: 'rpc',
    Host: Controller,
    Handle: MessagePattern,
    Data: Payload,
    dataOf: (context) => context.switchToRpc().getData(),
    signIn: (context, user) => (context.switchToRpc().getContext().user = user),
    denial: () => new RpcException('Denied'),
    async start(options, host, setup?) {
      const { server, ...started } = await start(options, { ...setup, controllers: [host] });
      return { ...started, connect: () => connectTcp(server.unwrap().address().port) };
    },
  };
}

async function startStandalone(options, { controllers, providers }) {
  const clock = new ManualClock();
  const logger = recordingLogger();
  const imports = [RateLimiterModule.forRoot({ store: new MemoryStore({ clock }), ...options })];
  const module = await Test.createTestingModule({ imports, controllers, providers })
    .setLogger(logger)
    .compile();
  const app = closeAfterTest(module.createNestMicroservice(TCP));
  await app.listen();
  return { app, server: app, clock, logs: logger.lines, service: app.get(RateLimiterService) };
}

function hybrid(inheritAppConfig) {
  return async (options, setup) => {
    let server;
    const configure = (app) => {
      server = app.connectMicroservice(TCP, { inheritAppConfig });
      return app.startAllMicroservices();
    };
    return { ...(await startApp(options, { ...setup, configure })), server };
  };
}

export const socketIo = gateway('socket.io', connectSocketIo);
export const ws = gateway('ws', connectWs, (app) => app.useWebSocketAdapter(new WsAdapter(app)));
export const GATEWAYS = [socketIo, ws];
export const GRAPHQL = [
  graphql('Apollo', ApolloDriver, 'express'),
  graphql('Mercurius', MercuriusDriver, 'fastify'),
];
export const MICROSERVICES = [
  microservice('a standalone microservice', startStandalone),
  microservice('a hybrid microservice', hybrid(false)),
  microservice('a hybrid microservice with inheritAppConfig', hybrid(true)),
];

/** Turns down a message that says `deny`, and signs in its `user`. */
export function authGuard({ dataOf, signIn, denial }) {
  return {
    async canActivate(context) {
      const { deny, user } = dataOf(context);
      if (deny) throw denial();
      if (user) signIn(context, { id: user });
      return true;
    },
  };
}
