import { request } from 'node:http';
import { setImmediate } from 'node:timers/promises';
import { Controller, Get, Module, UseGuards } from '@nestjs/common';
import { ExternalContextCreator } from '@nestjs/core';
import {
  Field,
  GraphQLModule,
  Mutation,
  ObjectType,
  Query,
  ResolveField,
  Resolver,
  Subscription,
  TypeMetadataStorage,
} from '@nestjs/graphql';
import { SubscribeMessage, WebSocketGateway } from '@nestjs/websockets';
import { createClient } from 'graphql-ws';
import {
  byUser,
  concurrency,
  CurrentLease,
  DisableRateLimiting,
  EnableRateLimiting,
  fixedWindow,
  RateLimiterService,
  shared,
} from 'nestjs-sluice';
import { WebSocket } from 'ws';
import { startApp, tally } from '../support/app.js';
import { gate, until } from '../support/until.js';
import { connectSocketIo } from './clients.js';
import { GRAPHQL } from './transports.js';

const typeDefs = `
  type Post { title: String, summary: String }
  type Query { posts: [Post], ping: String }
  type Mutation { vote: String }
  type Subscription { ticks: Int }
`;

const aliases = (count, field) => Array.from({ length: count }, (_, n) => `a${n}: ${field}`);

@Resolver('Post')
class Posts {
  votes = 0;

  @Query('posts')
  posts() {
    return [{}, {}, {}];
  }

  @Query('ping')
  @DisableRateLimiting()
  ping() {
    return 'pong';
  }

  @ResolveField('title')
  title() {
    return 'title';
  }

  @Mutation('vote')
  vote() {
    this.votes++;
    return 'voted';
  }

  @Subscription('ticks')
  async *ticks() {
    for (const ticks of [1, 2, 3]) yield { ticks };
  }
}

@Resolver('Post')
class Summaries {
  @ResolveField('summary')
  @EnableRateLimiting('summaries')
  async summary() {
    return 'summary';
  }
}

describe.each(GRAPHQL)('$name', ({ name, driver, adapter }) => {
  const subscriptions =
    name === 'Apollo' ? { subscriptions: { 'graphql-ws': true } } : { subscription: true };

  async function start(options, { graphql, providers = [Posts], ...setup } = {}) {
    const imports = [GraphQLModule.forRoot({ driver, typeDefs, ...graphql })];
    const app = await startApp(options, { adapter, imports, providers, ...setup });
    const post = (query, init?) => app.send('/graphql', { ...init, body: { query } });
    /** How many errors of each code a query gets. */
    const errors = async (query, init?) => {
      const { body } = await post(query, init);
      return tally((body.errors ?? []).map(({ extensions }) => extensions?.code));
    };
    return { ...app, post, errors };
  }

  /** All that one operation over a WebSocket gives: data, or the extensions of an error. */
  async function overSocket(url, query, headers?) {
    const client = createClient({
      url: `${url.replace('http', 'ws')}/graphql`,
      retryAttempts: 0,
      webSocketImpl: class extends WebSocket {
        constructor(address, protocol) {
          super(address, protocol, { headers });
        }
      },
    });
    const results = [];
    try {
      for await (const { data, errors } of client.iterate({ query })) {
        results.push(errors ? errors[0].extensions : data);
      }
    } catch (errors) {
      results.push(errors[0]?.extensions ?? errors);
    }
    await client.dispose();
    return results;
  }

  test('each aliased mutation counts, and the rest get a typed error', async () => {
    const { app, post, logs } = await start({ globalPolicy: fixedWindow('3/minute') });
    const { status, body } = await post(`mutation { ${aliases(10, 'vote')} }`);
    expect(status).toBe(200);
    expect(app.get(Posts).votes).toBe(3);
    expect(tally(Object.values(body.data))).toEqual({ voted: 3, null: 7 });
    expect(body.errors).toHaveLength(7);
    expect(body.errors[0]).toMatchObject({
      message: 'Rate limit exceeded. Retry in 60 seconds.',
      path: ['a3'],
      extensions: {
        code: 'RATE_LIMITED',
        message: 'Rate limit exceeded. Retry in 60 seconds.',
        policy: 'global',
        reason: 'limit',
        rejectedBy: 'global',
        retryAfter: 60,
      },
    });
    expect(logs.filter((line) => line.startsWith('error'))).toEqual([]);
  });

  test('aliased queries, which run side by side, each need a permit', async () => {
    const { errors, service } = await start({
      globalPolicy: 'reads',
      policies: { reads: concurrency(2) },
    });
    expect(await errors(`{ ${aliases(5, 'posts { title }')} }`)).toEqual({ RATE_LIMITED: 3 });
    expect(service.policy('reads').statistics().held).toBe(0);
  });

  test.each([[[]], [['guards', 'interceptors']]])(
    'nested and disabled fields are free, with fieldResolverEnhancers %j',
    async (fieldResolverEnhancers) => {
      const graphql = { fieldResolverEnhancers };
      const { errors } = await start({ globalPolicy: '2/minute' }, { graphql });
      const query = '{ ping posts { title } }';
      expect([await errors(query), await errors(query)]).toEqual([{}, {}]);
      expect(await errors(query)).toEqual({ RATE_LIMITED: 1 });
    },
  );

  test('a decorated nested field counts for each parent', async () => {
    const { errors } = await start(
      { policies: { summaries: '2/minute' } },
      { providers: [Posts, Summaries], graphql: { fieldResolverEnhancers: ['guards'] } },
    );
    expect(await errors('{ posts { summary } }')).toEqual({ RATE_LIMITED: 1 });
  });

  test.each([
    ['2/minute', undefined, '["guards"]'],
    [concurrency(1), ['guards'], '["guards","interceptors"]'],
  ])(
    'a decorated nested field that Nest would skip stops the start-up (%j)',
    async (summaries, fieldResolverEnhancers, needed) => {
      const setup = { providers: [Posts, Summaries], graphql: { fieldResolverEnhancers } };
      await expect(start({ policies: { summaries } }, setup)).rejects.toThrow(
        `Summaries.summary. Give GraphQLModule the option fieldResolverEnhancers: ${needed}`,
      );
    },
  );

  test('a class decorator that reaches no root field stops the start-up', async () => {
    @Resolver('Post')
    @EnableRateLimiting({ limits: '1/minute' })
    class Nested {
      @ResolveField('summary')
      summary() {}
    }
    await expect(start({}, { providers: [Posts, Nested] })).rejects.toThrow(/no effect on Nested/);
  });

  test('an object type called Subscription has nested fields, not root ones', async () => {
    TypeMetadataStorage.clear();
    @ObjectType('Subscription')
    class Plan {
      @Field(() => String)
      id;
    }
    @Resolver(() => Plan)
    class Plans {
      @Query(() => [Plan])
      plans() {
        return [{ id: 'a' }, { id: 'b' }];
      }

      @ResolveField(() => String)
      price() {
        return 'free';
      }
    }
    const graphql = { typeDefs: undefined, autoSchemaFile: true };
    const { errors } = await start({ globalPolicy: '1/minute' }, { graphql, providers: [Plans] });
    expect(await errors('{ plans { price } }')).toEqual({});
    expect(await errors('{ plans { price } }')).toEqual({ RATE_LIMITED: 1 });
  });

  test.each([
    ['its default context', {}],
    ['a context of its own', { context: () => ({ tenant: 'a' }) }],
  ])('counts by address behind a trusted proxy, with %s', async (_, graphql) => {
    const { errors } = await start({ globalPolicy: '1/minute', trustedProxies: 1 }, { graphql });
    const vote = (address) =>
      errors('mutation { vote }', { headers: { 'x-forwarded-for': address } });
    expect([await vote('192.0.2.1'), await vote('192.0.2.2')]).toEqual([{}, {}]);
    expect(await vote('192.0.2.1')).toEqual({ RATE_LIMITED: 1 });
  });

  test.each([
    ['its default context', {}],
    ['a context of its own', { context: () => ({ tenant: 'a' }) }],
  ])('a subscription is checked when it starts, with %s', async (_, context) => {
    const { url, errors } = await start(
      { globalPolicy: [fixedWindow('2/minute'), concurrency(1)], trustedProxies: 1 },
      { graphql: { ...subscriptions, ...context } },
    );
    const headers = { 'x-forwarded-for': '192.0.2.1' };
    const ticks = [{ ticks: 1 }, { ticks: 2 }, { ticks: 3 }];
    expect(await overSocket(url, 'subscription { ticks }', headers)).toEqual(ticks);
    expect(await errors('mutation { vote }', { headers })).toEqual({});
    expect(await overSocket(url, 'subscription { ticks }', headers)).toMatchObject([
      { code: 'RATE_LIMITED', retryAfter: 60 },
    ]);
    expect(await overSocket(url, 'subscription { ticks }')).toEqual(ticks);
  });

  describe('behind the middleware', () => {
    const options = { globalPolicy: 'all', policies: { all: '3/minute' } };
    const configure = (app) => app.use(app.get(RateLimiterService).middleware('all'));

    test('queries that reach no resolver count too', async () => {
      const { post } = await start(options, { configure });
      for (const query of ['{', '{ unknown }', '{ __typename }']) await post(query);
      const { status, headers, body } = await post('{ __typename }');
      expect([status, headers['retry-after']]).toEqual([429, '60']);
      expect(body.errors?.[0].extensions ?? body).toMatchObject({ policy: 'all', retryAfter: 60 });
    });

    test("a request's charge covers its first root field and no other", async () => {
      const { errors } = await start(options, { configure });
      expect(await errors('mutation { vote }')).toEqual({});
      expect(await errors(`mutation { ${aliases(5, 'vote')} }`)).toEqual({ RATE_LIMITED: 3 });
    });

    test("a field's lease shows the request's charge", async () => {
      @Resolver()
      class Leased {
        @Query('ping')
        ping(@CurrentLease() lease) {
          return `${lease.remaining} left`;
        }
      }
      const { post } = await start(options, { providers: [Leased], configure });
      expect((await post('{ ping }')).body.data.ping).toBe('2 left');
    });

    test("a field takes its cost in permits, and gives up the request's while it waits", async () => {
      const work = gate();
      @Resolver()
      class Heavy {
        @Query('ping')
        @EnableRateLimiting('all', { cost: 5 })
        ping() {
          return work.pass();
        }

        @Query('posts')
        @EnableRateLimiting(['all', 'line'])
        posts() {}
      }
      const line = { key: shared(), limits: concurrency(1), queue: { limit: 1 } };
      const { post, service } = await start(
        { policies: { all: concurrency(5, { weighted: true }), line } },
        { providers: [Heavy], configure },
      );
      const left = async () => (await service.policy('all').peek('127.0.0.1')).remaining;
      const holder = await service.policy('line').acquire();
      const waiting = post('{ posts { title } }');
      await until(() => service.policy('line').statistics().queued);
      expect(await left()).toBe(5);
      holder.release();
      expect((await waiting).body.errors).toBeUndefined();
      await until(async () => (await left()) === 5);

      const running = post('{ ping }');
      await until(() => work.entered);
      expect(await left()).toBe(0);
      work.open();
      await running;
      await until(async () => (await left()) === 5);
    });

    describe.each([
      ['its own cost', { cost: 5 }],
      ["the request's cost", {}],
    ])('a field with %s, whose client leaves', (_, use) => {
      async function leaveIn(step) {
        const steps = { guard: gate(), resolver: gate() };
        @Resolver()
        class Slow {
          @Query('ping')
          @EnableRateLimiting('slots', use)
          @UseGuards({ canActivate: () => steps.guard.pass().then(() => true) })
          ping() {
            return steps.resolver.pass();
          }
        }
        let hasClosed = false;
        const app = await start(
          { policies: { slots: [fixedWindow('100/hour'), concurrency(2)] } },
          {
            providers: [Slow],
            configure(app) {
              app.use(app.get(RateLimiterService).middleware('slots'));
              app
                .getHttpServer()
                .on('request', (_request, response) =>
                  response.on('close', () => (hasClosed = true)),
                );
            },
          },
        );
        if (step === 'resolver') steps.guard.open();
        const headers = { 'content-type': 'application/json' };
        const client = request(`${app.url}/graphql`, { method: 'POST', headers });
        client.on('error', () => {}).end('{"query":"{ ping }"}');
        await until(() => steps[step].entered);
        client.destroy();
        await until(() => hasClosed);
        return { ...steps, held: () => app.service.policy('slots').statistics().held };
      }

      test('during a guard takes no permit, and does not run', async () => {
        const { guard, resolver, held } = await leaveIn('guard');
        guard.open();
        await setImmediate();
        expect([held(), resolver.entered]).toEqual([0, 0]);
      });

      test("during its work keeps the request's permit until that ends", async () => {
        const { resolver, held } = await leaveIn('resolver');
        expect(held()).toBe(1);
        resolver.open();
        await until(() => held() === 0);
      });
    });
  });

  test("one user's budget holds across REST, GraphQL and a socket", async () => {
    const signIn = {
      canActivate(context) {
        const isGraphql = context.getType() === 'graphql';
        (isGraphql ? context.getArgByIndex(2).req : context.getArgByIndex(0)).user = { sub: 7 };
        return true;
      },
    };
    @UseGuards(signIn)
    @EnableRateLimiting('budget')
    class Limited {}
    @Controller()
    class Rest extends Limited {
      @Get()
      get() {}
    }
    @Resolver()
    class Votes extends Limited {
      @Mutation('vote')
      vote() {}
    }
    @WebSocketGateway()
    class Chat extends Limited {
      @SubscribeMessage('work')
      work() {
        return 'done';
      }
    }
    const { url, statuses, errors } = await start(
      { policies: { budget: { key: byUser(), limits: '5/minute' } } },
      { controllers: [Rest], providers: [Votes, Chat] },
    );
    expect(await statuses(2, '/', { from: '127.0.0.2' })).toEqual([200, 200]);
    expect(await errors(`mutation { ${aliases(2, 'vote')} }`, { from: '127.0.0.3' })).toEqual({});
    expect(await (await connectSocketIo(url)).outcomes(2)).toEqual(['done', 'limit']);
  });
});

test('the global policy leaves an unknown kind of context alone', async () => {
  @Controller()
  class Bot {
    @Get()
    reply() {
      return 'done';
    }
  }
  @Module({ controllers: [Bot] })
  class BotModule {}
  const { app, statuses } = await startApp({ globalPolicy: '0/minute' }, { imports: [BotModule] });
  const bot = app.get(Bot);
  const defaults = Array(5).fill(undefined);
  const reply = app.get(ExternalContextCreator).create(bot, bot.reply, 'reply', ...defaults, 'bot');
  expect(await reply({})).toBe('done');
  expect(await statuses(1, '/')).toEqual([429]);
});
