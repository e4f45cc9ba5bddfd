import { ApolloDriver } from '@nestjs/apollo';
import { GraphQLModule, Query, Resolver } from '@nestjs/graphql';
import { MercuriusDriver } from '@nestjs/mercurius';
import {
  concurrency,
  CurrentLease,
  EnableRateLimiting,
  fixedWindow,
  RateLimiterService,
} from 'nestjs-sluice';
import { startApp } from '../support/app.js';

const typeDefs =
  'type Query { a: Int own: Int hourly: Int single: Int badCost: Int badSettle: Int }';

describe.each([
  ['Apollo', 'express', ApolloDriver],
  ['Apollo', 'fastify', ApolloDriver],
  ['Mercurius', 'fastify', MercuriusDriver],
])('GraphQL over HTTP, with %s on %s', (_, adapter, driver) => {
  async function start(options, configure?) {
    @Resolver()
    class Fields {
      @Query('a') a() {}
      @Query('own') @EnableRateLimiting('global', { limits: fixedWindow('1/day') }) own() {}
      @Query('hourly') @EnableRateLimiting('hourly') hourly() {}
      @Query('single') @EnableRateLimiting(concurrency(1)) single() {
        return new Promise(setImmediate);
      }
      @Query('badCost') @EnableRateLimiting('hourly', { cost: () => -1 }) badCost() {}
      @Query('badSettle') @EnableRateLimiting('hourly') badSettle(@CurrentLease() lease) {
        return lease.settle(-1);
      }
    }
    const policies = {
      hourly: fixedWindow('1/hour'),
      edge: '9/minute',
      broken: { limits: () => 'often' },
    };
    const app = await startApp(
      { globalPolicy: fixedWindow('3/minute'), policies, ...options },
      {
        adapter,
        configure,
        imports: [GraphQLModule.forRoot({ driver, typeDefs })],
        providers: [Fields],
      },
    );
    return { ...app, ask: (query) => app.send('/graphql', { body: { query } }) };
  }
  const using = (policy) => (app) => app.use(app.get(RateLimiterService).middleware(policy));

  it("sends one set of headers for all fields and the middleware, with the least that's left", async () => {
    const { ask } = await start({}, using('edge'));
    const { headers } = await ask('{ a again: a }');
    expect([headers.ratelimit, headers['retry-after']]).toEqual([
      '"edge";a=8;w=60, "global";a=1;w=60',
      undefined,
    ]);
  });

  it('sends the longest Retry-After of the fields that were rejected, or none if one has no time', async () => {
    const { ask, clock } = await start({
      onRejected: (_, ctx) => ctx.setHeader('Link', '</plans>'),
    });
    const { status, headers } = await ask('{ hourly again: hourly a b: a c: a }');
    expect([status, headers['retry-after'], headers.link]).toEqual([200, '3600', '</plans>']);
    await clock.advance('1m');
    expect((await ask('{ hourly single again: single }')).headers['retry-after']).toBeUndefined();
  });

  it('shows the limit that frees last, of two that are spent', async () => {
    const { headers } = await (await start()).ask('{ own a b: a c: a }');
    expect(headers.ratelimit).toBe('"global";a=0;w=86400');
  });

  it("gives the middleware's charge back for a field with limits of its own", async () => {
    const { ask, service } = await start({}, using('global'));
    await ask('{ own }');
    expect((await service.policy('global').peek('127.0.0.1')).quotas[0].remaining).toBe(3);
  });

  it('stops the start-up for a rule, which can match no route', async () => {
    await expect(start({ rules: [{ path: '/graphql', policy: 'edge' }] })).rejects.toThrow(
      /matches no route/,
    );
  });

  it("sends a headers function's answer for the last field, though an earlier one comes later", async () => {
    const headers = async ([{ remaining }]) => {
      if (remaining === 2) await new Promise(setImmediate);
      return { 'X-Left': remaining };
    };
    const { ask } = await start({ headers });
    expect((await ask('{ a again: a }')).headers['x-left']).toBe('1');
  });

  it.each([
    ['{ badCost }', undefined, /cost: expected a number/],
    ['{ badSettle }', undefined, /settle: expected a number/],
    ['{ a }', using('broken'), /limits: .*expected a rate/],
  ])('keeps advice on settings for the log: %s', async (query, configure, advice) => {
    const { ask, logs } = await start({}, configure);
    const text = JSON.stringify((await ask(query)).body);
    expect([text.includes('Internal server error'), advice.test(text)]).toEqual([true, false]);
    expect(logs).toContainEqual(expect.stringMatching(advice));
  });
});
