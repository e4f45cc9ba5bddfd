import { Controller } from '@nestjs/common';
import { initContract } from '@ts-rest/core';
import { TsRestHandler, tsRestHandler } from '@ts-rest/nest';
import { concurrency, EnableRateLimiting } from 'nestjs-sluice';
import { start, until } from './start';

const c = initContract();
const contract = c.router({
  quick: { method: 'GET', path: '/quick', responses: { 200: c.type<string>() } },
  slow: { method: 'GET', path: '/slow', responses: { 200: c.type<string>() } },
});
const running: (() => void)[] = [];

@Controller()
class Routes {
  @TsRestHandler(contract)
  @EnableRateLimiting('api')
  handler() {
    return tsRestHandler(contract, {
      quick: async () => ({ status: 200, body: 'done' }),
      async slow() {
        await new Promise<void>((resolve) => running.push(resolve));
        return { status: 200, body: 'done' };
      },
    });
  }
}

test("a decorator on a multi-handler limits that handler's routes", async () => {
  const { statuses } = await start({ policies: { api: '1/minute' } }, { controllers: [Routes] });
  expect(await statuses(2, '/quick')).toEqual([200, 429]);
});

test("work in the library's interceptor keeps its permit after the client has left", async () => {
  const { app, url, statuses, held } = await start(
    { policies: { api: concurrency(1) } },
    { controllers: [Routes] },
  );
  let hasClosed = false;
  app
    .getHttpServer()
    .once('connection', (socket: NodeJS.Socket) => socket.on('close', () => (hasClosed = true)));
  const leaving = new AbortController();
  fetch(`${url}/slow`, leaving).catch(() => {});
  await until(() => running.length === 1);
  leaving.abort();
  await until(() => hasClosed);
  expect(await statuses(1, '/quick')).toEqual([429]);
  running[0]();
  await until(() => held('api') === 0);
});
