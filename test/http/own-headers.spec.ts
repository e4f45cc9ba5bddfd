import { UseGuards } from '@nestjs/common';
import { byUser, EnableRateLimiting, fixedWindow, RateLimiterService } from 'nestjs-sluice';
import { ADAPTERS, startApp } from '../support/app.js';
import { as, AuthGuard, limitedRoute, route } from '../support/fixtures.js';

const limiting = ({ headers }) =>
  Object.fromEntries(
    Object.entries(headers).filter(([name]) => /limit|retry|^x-(?!powered)/.test(name)),
  );

describe.each(ADAPTERS)('a headers function on %s', (adapter) => {
  const start = (options, controller, setup?) =>
    startApp(options, { adapter, controllers: [controller], ...setup });

  it("gives OpenAI's headers, on a success and on a rejection", async () => {
    const api = {
      limits: [
        fixedWindow('9/minute', { name: 'requests' }),
        fixedWindow('100/minute', { name: 'tokens', unit: 'tokens' }),
      ],
      cost: { tokens: 60 },
      headers: async (quotas, _ctx, rejection) => ({
        ...Object.fromEntries(
          quotas.map((it) => [`x-ratelimit-remaining-${it.name}`, it.remaining]),
        ),
        'RateLimit-Limit': quotas[0].limit,
        'x-rejected-by': rejection?.rejectedBy,
      }),
    };
    const { send } = await start({ policies: { api } }, limitedRoute('api'));
    const left = {
      'x-ratelimit-remaining-requests': '8',
      'x-ratelimit-remaining-tokens': '40',
      'ratelimit-limit': '9',
    };
    expect(limiting(await send('/'))).toEqual(left);
    expect(limiting(await send('/'))).toEqual({
      ...left,
      'x-rejected-by': 'tokens',
      'retry-after': '60',
    });
  });

  it('sees every stage and shadow quotas, but no policy that hides its own, and its last answer counts', async () => {
    const policies = {
      edge: '9/minute',
      hidden: { limits: '9/minute', headers: false },
      trial: { limits: '1/minute', shadow: true },
      user: { key: byUser(), limits: '2/minute' },
    };
    const headers = (quotas, { user }) => ({
      [user ? 'x-signed-in' : 'x-anonymous']: quotas
        .map((it) => it.policy + (it.shadow ? '?' : ''))
        .sort()
        .join(),
    });
    const { send } = await start(
      { policies, headers },
      route(EnableRateLimiting(['hidden', 'trial', 'user']), UseGuards(AuthGuard)),
      { configure: (app) => app.use(app.get(RateLimiterService).middleware('edge')) },
    );
    expect(limiting(await send('/'))).toEqual({ 'x-anonymous': 'edge,trial?' });
    expect(limiting(await send('/', as('ann')))).toEqual({ 'x-signed-in': 'edge,trial?,user' });
  });

  it('may be listed beside a style', async () => {
    const { send } = await start(
      { headers: ['draft-8', () => ({ 'x-own': 1 })] },
      limitedRoute('1/s'),
    );
    expect(Object.keys(limiting(await send('/'))).sort()).toEqual([
      'ratelimit',
      'ratelimit-policy',
      'x-own',
    ]);
  });

  it.each([
    ['throws', () => JSON.parse('')],
    ['gives a line break', () => ({ 'x-a': 1, 'x-b': 'a\r\nSet-Cookie: b' })],
    ['gives a bad name', () => ({ 'x b': 1 })],
    ['gives NaN', () => ({ 'x-b': NaN })],
    ['gives a Map', () => new Map([['x-a', 1]])],
    ['gives text', () => 'draft-8'],
  ])('harms no request if it %s', async (_, headers) => {
    const { send, logs } = await start({ headers }, limitedRoute('1/s'));
    const answers = [await send('/'), await send('/')];
    expect(answers.map((it) => [it.status, limiting(it)])).toEqual([
      [200, {}],
      [429, { 'retry-after': '1' }],
    ]);
    expect(logs[0]).toMatch(/^error: .* sent no headers, as its function failed/);
  });
});
