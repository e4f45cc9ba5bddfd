import { getEventListeners, once } from 'node:events';
import { createServer } from 'node:http';
import { Readable } from 'node:stream';
import { text } from 'node:stream/consumers';
import { retryingFetch } from 'nestjs-sluice/client';

const servers = [];
afterEach(() => {
  for (const server of servers.splice(0)) server.close().closeAllConnections();
});

/** A server that gives the replies in order, then 200. A reply is [status, headers] or a handler. */
async function serve(...replies) {
  const seen = [];
  const server = createServer(async (request, response) => {
    seen.push({ at: performance.now(), body: await text(request) });
    const reply = replies.shift() ?? [200];
    if (typeof reply === 'function') reply(response);
    else response.writeHead(...reply).end(`reply ${seen.length}`);
  });
  servers.push(server);
  await once(server.listen(0, '127.0.0.1'), 'listening');
  return { url: `http://127.0.0.1:${server.address().port}/`, seen };
}

const quick = (options) => retryingFetch({ baseDelayMs: 1, ...options });

describe('retrying', () => {
  it.each([
    ['retries a 429', [429], 200],
    ['retries a 503 with Retry-After', [503, { 'Retry-After': '0' }], 200],
    ['returns a bare 503', [503], 503],
    ['returns a 503 with a junk Retry-After', [503, { 'Retry-After': '-5' }], 503],
    ['returns a 500 with Retry-After', [500, { 'Retry-After': '0' }], 500],
  ])('%s', async (_, reply, status) => {
    const { url } = await serve(reply);
    expect((await quick()(url)).status).toBe(status);
  });

  it.each([
    [undefined, 'reply 3'],
    [1, 'reply 1'],
    [4, 'reply 4'],
  ])('with maxAttempts %s returns the last rejection, unread', async (maxAttempts, body) => {
    const { url } = await serve(...Array(5).fill([429]));
    const response = await quick({ maxAttempts })(new URL(url));
    expect([response.status, await response.text()]).toEqual([429, body]);
  });

  it('waits out Retry-After', async () => {
    const { url, seen } = await serve([429, { 'Retry-After': '1' }]);
    expect((await quick()(url)).status).toBe(200);
    expect(seen[1].at - seen[0].at).toBeGreaterThanOrEqual(1000);
  });

  it.each([
    { 'Retry-After': '61' },
    { 'Retry-After': '9'.repeat(400) },
    { 'Retry-After': 'Fri, 31 Dec 9999 23:59:59 GMT' },
    { RateLimit: '"api";a=0;w=999999999999999' },
  ])(
    'returns a rejection whose wait is too long, and holds up no later call (%#)',
    async (headers) => {
      const { url } = await serve([429, headers]);
      const fetch = quick();
      expect(await (await fetch(url)).text()).toBe('reply 1');
      expect((await fetch(url)).status).toBe(200);
    },
  );

  it('does not retry a network error', async () => {
    const { url, seen } = await serve((response) => response.destroy());
    await expect(quick()(url)).rejects.toThrow('fetch failed');
    expect(seen).toHaveLength(1);
  });

  it('frees the connection of a response it retries', async () => {
    let closed;
    const { url } = await serve((response) => {
      closed = once(response, 'close').then(() => response.writableEnded);
      response.writeHead(429).write('never ends');
    });
    expect((await quick()(url)).status).toBe(200);
    expect(await closed).toBe(false);
  });

  it('can be installed as the global fetch', async () => {
    const { url } = await serve([429]);
    const original = globalThis.fetch;
    globalThis.fetch = quick();
    try {
      expect((await fetch(url)).status).toBe(200);
    } finally {
      globalThis.fetch = original;
    }
  });

  it('leaves a relative URL to the fetch it wraps', async () => {
    const { url } = await serve([429]);
    const api = quick({ fetch: (path, init) => fetch(new URL(path, url), init) });
    expect((await api('/orders')).status).toBe(200);
  });
});

describe('methods and bodies', () => {
  it.each([
    ['put', false, 200],
    ['DELETE', false, 200],
    ['POST', false, 429],
    ['PATCH', false, 429],
    ['POST', true, 200],
  ])('%s with retryNonIdempotent %s ends in %d', async (method, retryNonIdempotent, status) => {
    const fetch = quick({ retryNonIdempotent });
    expect((await fetch((await serve([429])).url, { method })).status).toBe(status);
    expect((await fetch(new Request((await serve([429])).url, { method }))).status).toBe(status);
  });

  const form = new FormData();
  form.set('field', 'a=1');

  it.each([
    ['a string', 'a=1'],
    ['bytes', Buffer.from('a=1')],
    ['a Blob', new Blob(['a=1'])],
    ['URLSearchParams', new URLSearchParams({ a: '1' })],
    ['FormData', form],
  ])('sends %s again', async (_, body) => {
    const { url, seen } = await serve([429]);
    await quick()(url, { method: 'PUT', body });
    expect(seen.map(({ body }) => body.includes('a=1'))).toEqual([true, true]);
  });

  const streaming = (body) => ({ method: 'PUT', body, duplex: 'half' });

  it.each([
    ['a web stream', (url) => [url, streaming(new Blob(['a=1']).stream())]],
    ['a Node stream', (url) => [url, streaming(Readable.from([Buffer.from('a=1')]))]],
    ["a Request's own body", (url) => [new Request(url, { method: 'PUT', body: 'a=1' })]],
  ])('sends %s once', async (_, call) => {
    const { url, seen } = await serve([429]);
    expect((await quick()(...call(url))).status).toBe(429);
    expect(seen.map(({ body }) => body)).toEqual(['a=1']);
  });
});

describe('aborting', () => {
  it('sends nothing once aborted', async () => {
    const { url, seen } = await serve();
    const signal = AbortSignal.abort('stop');
    await expect(quick()(url, { signal })).rejects.toBe('stop');
    await expect(quick()(new Request(url, { signal }))).rejects.toBe('stop');
    expect(seen).toEqual([]);
  });

  it('leaves no listener on the signal', async () => {
    const { url } = await serve([429]);
    const { signal } = new AbortController();
    await quick({ fetch: (input) => fetch(input) })(url, { signal });
    expect(getEventListeners(signal, 'abort')).toEqual([]);
  });
});

it('fits 60 calls, ten at a time, into a real limit of 20 a second', async () => {
  let [resetAt, used, rejected] = [0, 0, 0];
  const limited = (response) => {
    if (performance.now() >= resetAt) [resetAt, used] = [performance.now() + 1000, 0];
    if (++used <= 20) {
      return response.writeHead(200, { RateLimit: `"api";a=${20 - used};w=1` }).end();
    }
    rejected++;
    return response.writeHead(429, { 'Retry-After': '1' }).end();
  };
  const { url, seen } = await serve(...Array(180).fill(limited));
  const fetch = retryingFetch();
  const caller = async () => {
    for (let call = 0; call < 6; call++) expect((await fetch(url)).status).toBe(200);
  };
  await Promise.all(Array.from({ length: 10 }, caller));
  expect(seen).toHaveLength(60 + rejected);
  expect(rejected).toBeLessThan(5);
});

it.each([
  ['http://127.0.0.1/', 'takes an options object'],
  [null, 'takes an options object'],
  [{ retries: 2 }, 'unknown option "retries". The options are maxAttempts, maxWaitMs'],
  [{ maxAttempts: 0 }, 'maxAttempts must be a whole number, 1 or more, not 0.'],
  [{ maxAttempts: 1.5 }, 'maxAttempts must be'],
  [
    { maxWaitMs: '30s' },
    'maxWaitMs must be a number of milliseconds from 0 to 86400000, not "30s".',
  ],
  [{ maxWaitMs: Infinity }, 'maxWaitMs must be'],
  [{ baseDelayMs: NaN }, 'baseDelayMs must be'],
  [{ retryNonIdempotent: 'yes' }, 'retryNonIdempotent must be true or false'],
  [{ fetch: {} }, 'fetch must be a function'],
])('refuses the options %j', (options, message) => {
  expect(() => retryingFetch(options)).toThrow(message);
});
