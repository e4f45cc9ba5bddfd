import { once } from 'node:events';
import { Agent } from 'node:http';
import { ClientProxyFactory, Transport } from '@nestjs/microservices';
import { io } from 'socket.io-client';
import { WebSocket } from 'ws';
import { call } from '../support/app.js';
import { until } from '../support/until.js';

const connected = [];
afterEach(() => {
  for (const client of connected.splice(0)) client.leave();
});

/**
 * One shape for every transport's client. `replies` holds each `{ value }` or `{ error }` in order
 * of arrival, and `ask` sends a message and waits for the next of them.
 */
function clientOf({ replies, send, ...rest }) {
  const client = {
    ...rest,
    replies,
    send: (data = {}, name = 'work') => void send(name, data),
    async ask(data?, name?) {
      const next = replies.length;
      client.send(data, name);
      return until(() => replies[next]);
    },
    /** Asks so many times in turn, and gives each answer's value, or its error's reason. */
    async outcomes(times, data?, name?) {
      const outcomes = [];
      for (let n = 0; n < times; n++) outcomes.push(outcomeOf(await client.ask(data, name)));
      return outcomes;
    },
  };
  connected.push(client);
  return client;
}

export function outcomeOf({ value, error }) {
  return error ? (error.reason ?? 'failed') : value;
}

/** Rejects with the server's error if the connection is refused. */
export async function connectSocketIo(url, { from, headers, ...options } = {}) {
  const socket = io(url, {
    transports: ['websocket'],
    forceNew: true,
    reconnection: false,
    extraHeaders: headers,
    agent: new Agent({ localAddress: from }),
    ...options,
  });
  const replies = [];
  socket.on('exception', (error) => replies.push({ error }));
  const client = clientOf({
    replies,
    send: (name, data) => socket.emit(name, data, (value) => replies.push({ value })),
    leave: () => socket.disconnect(),
    socket,
  });
  await new Promise((resolve, reject) => socket.on('connect', resolve).on('connect_error', reject));
  return client;
}

export async function connectWs(url, { from, headers } = {}) {
  const socket = new WebSocket(url, { headers, localAddress: from });
  const replies = [];
  socket.on('message', (text) => {
    const reply = JSON.parse(text);
    replies.push(reply.event === 'exception' ? { error: reply.data } : { value: reply });
  });
  const client = clientOf({
    replies,
    send: (event, data) => socket.send(JSON.stringify({ event, data })),
    leave: () => socket.terminate(),
    closed: new Promise((resolve) => socket.on('close', resolve)),
  });
  await once(socket, 'open');
  return client;
}

/** Each message is a mutation in a request of its own. */
export function connectGraphql(url, init?) {
  const replies = [];
  const requests = [];
  return clientOf({
    replies,
    async send(name, data) {
      const args = Object.entries(data).map(([key, value]) => `${key}: ${JSON.stringify(value)}`);
      const query = `mutation { ${name}${args.length > 0 ? `(${args})` : ''} }`;
      const request = call(`${url}/graphql`, { ...init, body: { query } });
      requests.push(request);
      const { body } = await request;
      if (!body) return;
      const [error] = body.errors ?? [];
      replies.push(error ? { error: { ...error.extensions } } : { value: body.data[name] });
    },
    leave: () => requests.forEach((request) => request.leave()),
  });
}

export async function connectTcp(port) {
  const proxy = ClientProxyFactory.create({
    transport: Transport.TCP,
    options: { host: '127.0.0.1', port },
  });
  await proxy.connect();
  const socket = proxy.unwrap();
  const replies = [];
  return clientOf({
    replies,
    send: (name, data) =>
      proxy.send(name, data).subscribe({
        next: (value) => replies.push({ value }),
        error: (error) => replies.push({ error }),
      }),
    emit: (name, data) => proxy.emit(name, data),
    leave: () => socket.destroy(),
  });
}
