import { McpController, McpStrategy, StreamableHttpTransport, Tool } from '@rekog/mcp-nest';
import type { Type } from '@nestjs/common';
import type { NextFunction, Request } from 'express';
import { byUser, EnableRateLimiting } from 'nestjs-sluice';
import { z } from 'zod';
import { Tools } from './mcp-sample-0';
import { getUser } from './mcp-sample-1';
import { start } from './start';

/** Gives a function that calls the tool `search` as a user. */
async function serve(tools: Type) {
  const transports = [new StreamableHttpTransport()];
  const strategy = new McpStrategy({ name: 'tools', version: '1', transports, logging: false });
  const { url } = await start(
    { getUser },
    {
      controllers: [tools],
      async configure(app) {
        app.use((request: Request, _response: unknown, next: NextFunction) => {
          Object.assign(request, { user: { sub: request.headers.user } });
          next();
        });
        strategy.setHttpAdapter(app.getHttpAdapter());
        app.connectMicroservice({ strategy });
        await app.startAllMicroservices();
      },
    },
  );
  return async (user: string) => {
    const response = await fetch(`${url}/mcp`, {
      method: 'POST',
      headers: {
        'content-type': 'application/json',
        accept: 'application/json, text/event-stream',
        user,
      },
      body: JSON.stringify({
        jsonrpc: '2.0',
        id: 1,
        method: 'tools/call',
        params: { name: 'search', arguments: {} },
      }),
    });
    return response.text();
  };
}

test('an agent reads why its tool call was rejected, and when to retry', async () => {
  const search = await serve(Tools);
  for (let n = 0; n < 5; n++) expect(await search('ada')).toContain('Found');
  expect(await search('ada')).toContain('Rate limit exceeded. Retry in 60 seconds.');
});

test('a tool counts each user apart', async () => {
  @McpController()
  class ByUser {
    @Tool({ name: 'search', description: 'Searches', parameters: z.object({}) })
    @EnableRateLimiting({ key: byUser(), limits: '1/minute' })
    search() {
      return { content: [{ type: 'text', text: 'Found' }] };
    }
  }
  const search = await serve(ByUser);
  expect(await search('ada')).toContain('Found');
  expect(await search('ada')).toContain('Rate limit exceeded');
  expect(await search('bob')).toContain('Found');
});
