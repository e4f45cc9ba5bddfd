import { once } from 'node:events';
import { createServer, type AddressInfo } from 'node:net';
import { Controller, UseGuards, type INestApplication } from '@nestjs/common';
import type { ExecutionContext } from '@nestjs/common';
// Nest 11 mounts no gateway if @nestjs/microservices is loaded before its core.
import '@nestjs/core';
import { ClientProxyFactory, MessagePattern, Transport } from '@nestjs/microservices';
import { WsAdapter } from '@nestjs/platform-ws';
import { MessageBody, SubscribeMessage, WebSocketGateway, WsException } from '@nestjs/websockets';
import { concurrency, CurrentLease, EnableRateLimiting, fixedWindow, shared } from 'nestjs-sluice';
import type { Lease } from 'nestjs-sluice';
import { firstValueFrom } from 'rxjs';
import { io } from 'socket.io-client';
import { WebSocket } from 'ws';
import { afterTest, start, until } from './start';

const rejection = {
  code: 'RATE_LIMITED',
  message: 'Rate limit exceeded. Retry in 10 seconds.',
  policy: 'chat',
  reason: 'limit',
  rejectedBy: 'chat',
  retryAfter: 10,
};
let finishWork: (() => void) | undefined;

const auth = {
  canActivate(context: ExecutionContext) {
    if (context.switchToWs().getData() === 'deny') throw new WsException('Denied');
    return true;
  },
};

@WebSocketGateway()
@UseGuards(auth)
@EnableRateLimiting('chat')
class Chat {
  @SubscribeMessage('say')
  async say(@MessageBody() text: string, @CurrentLease() lease: Lease) {
    if (text === 'slow') await new Promise<void>((resolve) => (finishWork = resolve));
    return { event: 'said', data: lease.remaining };
  }
}

async function connectSocketIo(url: string, replies: unknown[]) {
  const socket = io(url, { transports: ['websocket'], forceNew: true, reconnection: false });
  socket.onAny((_event, data) => replies.push(data));
  await new Promise<void>((resolve) => socket.on('connect', resolve));
  return { say: (text: string) => socket.emit('say', text), leave: () => socket.disconnect() };
}

async function connectWs(url: string, replies: unknown[]) {
  const socket = new WebSocket(url);
  socket.on('message', (text) => replies.push(JSON.parse(String(text)).data));
  await once(socket, 'open');
  return {
    say: (data: string) => socket.send(JSON.stringify({ event: 'say', data })),
    leave: () => socket.terminate(),
  };
}

const useWs = (app: INestApplication) => app.useWebSocketAdapter(new WsAdapter(app));

describe.each([
  { name: 'socket.io', open: connectSocketIo, configure: undefined },
  { name: 'ws', open: connectWs, configure: useWs },
])('a gateway on $name', ({ open, configure }) => {
  async function connect(url: string) {
    const replies: unknown[] = [];
    const client = await open(url, replies);
    afterTest(client.leave);
    async function ask(text = 'hello') {
      const next = replies.length;
      client.say(text);
      await until(() => replies.length > next);
      return replies[next];
    }
    return { ...client, ask, replies };
  }

  test('rejects the third message, once, and also after a reconnect', async () => {
    const policies = { chat: fixedWindow('2/10s') };
    const { url } = await start({ policies }, { providers: [Chat], configure });
    const client = await connect(url);
    for (let n = 0; n < 4; n++) await client.ask();
    expect(await (await connect(url)).ask()).toEqual(rejection);
    expect(client.replies).toEqual([1, 0, rejection, rejection]);
  });

  test('holds a permit exactly as long as its handler runs', async () => {
    finishWork = undefined;
    const policies = { chat: concurrency(1) };
    const { url, held } = await start({ policies }, { providers: [Chat], configure });
    const first = await connect(url);
    first.say('deny');
    first.say('slow');
    await until(() => finishWork);
    first.leave();
    const second = await connect(url);
    expect(await second.ask()).toMatchObject({ code: 'RATE_LIMITED' });
    finishWork!();
    await until(() => held('chat') === 0);
    expect(await second.ask()).toBe(0);
  });
});

/** Nest 10 doesn't tell which port a microservice got. */
async function freePort() {
  const server = createServer().listen(0, '127.0.0.1');
  await once(server, 'listening');
  const { port } = server.address() as AddressInfo;
  await once(server.close(), 'close');
  return port;
}

@Controller()
class Messages {
  @MessagePattern('say')
  @EnableRateLimiting('chat')
  say(@CurrentLease() lease: Lease) {
    return lease.quotas[0].remaining;
  }
}

test.each([
  { inheritAppConfig: false, stage: 'beforeAuth' },
  { inheritAppConfig: true, stage: 'beforeAuth' },
  { inheritAppConfig: false, stage: 'afterAuth' },
] as const)('a hybrid microservice is limited with %j', async ({ inheritAppConfig, stage }) => {
  const port = await freePort();
  const tcp = { transport: Transport.TCP, options: { host: '127.0.0.1', port } } as const;
  await start(
    {
      policies: { chat: { key: shared(), stage, limits: [fixedWindow('2/10s'), concurrency(1)] } },
    },
    {
      controllers: [Messages],
      configure(app) {
        app.connectMicroservice(tcp, { inheritAppConfig });
        return app.startAllMicroservices();
      },
    },
  );
  const client = ClientProxyFactory.create(tcp);
  afterTest(() => client.close());
  const ask = () => firstValueFrom(client.send('say', {}));
  expect([await ask(), await ask()]).toEqual([1, 0]);
  await expect(ask()).rejects.toEqual({ ...rejection, rejectedBy: 'chat-10s' });
});
