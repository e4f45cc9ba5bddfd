import { McpController, McpStrategy, StreamableHttpTransport, Tool } from '@rekog/mcp-nest';
import { EnableRateLimiting, shared } from 'nestjs-sluice';
import { z } from 'zod';
import { start } from './start';

@McpController()
class Tools {
  @Tool({ name: 'search', description: 'Searches', parameters: z.object({}) })
  @EnableRateLimiting({ key: shared(), limits: '1/minute' })
  search() {
    return { content: [{ type: 'text', text: 'Found' }] };
  }
}

test('an agent reads why its tool call was rejected, and when to retry', async () => {
  const transports = [new StreamableHttpTransport()];
  const strategy = new McpStrategy({ name: 'tools', version: '1', transports, logging: false });
  const { url } = await start(
    {},
    {
      controllers: [Tools],
      async configure(app) {
        strategy.setHttpAdapter(app.getHttpAdapter());
        app.connectMicroservice({ strategy });
        await app.startAllMicroservices();
      },
    },
  );
  const search = async () => {
    const response = await fetch(`${url}/mcp`, {
      method: 'POST',
      headers: {
        'content-type': 'application/json',
        accept: 'application/json, text/event-stream',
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
  expect(await search()).toContain('Found');
  expect(await search()).toContain('Rate limit exceeded. Retry in 60 seconds.');
});
