import { ApolloServerPluginInlineTraceDisabled } from '@apollo/server/plugin/disabled';
import { ApolloFederationDriver } from '@nestjs/apollo';
import { UseGuards } from '@nestjs/common';
import { GraphQLModule, Query, Resolver, ResolveReference } from '@nestjs/graphql';
import {
  byUser,
  concurrency,
  DisableRateLimiting,
  EnableRateLimiting,
  fixedWindow,
} from 'nestjs-sluice';
import { startApp } from '../support/app.js';
import { gate, until } from '../support/until.js';

const typeDefs = `
  type Query { ping: Int }
  ${['User', 'Order', 'Free', 'Each', 'Plain', 'Cheap', 'Dear', 'Tight', 'Read', 'Write', 'Flat'].map((name) => `type ${name} @key(fields: "id") { id: ID! }`).join(' ')}`;

const signIn = {
  async canActivate(context) {
    const { req } = context.getArgs().at(-2);
    req.user = { id: req.headers.user };
    return true;
  },
};

describe.each([[[]], [['guards', 'interceptors']]])(
  '_entities, with the enhancers %j',
  (fieldResolverEnhancers) => {
    const guardsRun = fieldResolverEnhancers.length > 0;

    async function start(options) {
      const slow = gate();
      const resolved = [];
      const resolver = (name, ofClass = [], ofMethod = []) => {
        class References {
          async resolve(reference) {
            resolved.push(reference.id);
            if (reference.id === 'slow') await slow.pass();
            return reference;
          }
        }
        const descriptor = Object.getOwnPropertyDescriptor(References.prototype, 'resolve');
        Reflect.decorate(
          [ResolveReference(), ...ofMethod],
          References.prototype,
          'resolve',
          descriptor,
        );
        return Reflect.decorate([Resolver(name), ...ofClass], References);
      };
      @Resolver()
      class Root {
        @Query('ping') ping() {}
      }
      const providers = [
        Root,
        resolver('User', guardsRun ? [UseGuards(signIn)] : []),
        resolver('Order', [EnableRateLimiting('orders')]),
        resolver('Cheap', [EnableRateLimiting('api', { cost: () => 1 })]),
        resolver('Dear', [EnableRateLimiting('api', { cost: 20 })]),
        resolver('Tight', [EnableRateLimiting('api', { limits: '1/minute' })]),
        resolver('Read', [EnableRateLimiting('llm', { cost: () => ({ input: 90n, output: 0n }) })]),
        resolver('Write', [EnableRateLimiting('llm', { cost: { input: 1, output: 40 } })]),
        resolver('Flat', [EnableRateLimiting('llm', { cost: 5 })]),
        resolver('Free', [DisableRateLimiting()]),
        ...(guardsRun ? [resolver('Each', [], [EnableRateLimiting('each')])] : []),
      ];
      const llm = ['input', 'output'].map((unit) => fixedWindow('99/minute', { unit }));
      const policies = { orders: concurrency(1), each: '2/minute', api: '99/minute', llm };
      const imports = [
        GraphQLModule.forRoot({
          driver: ApolloFederationDriver,
          plugins: [ApolloServerPluginInlineTraceDisabled()],
          typeDefs,
          fieldResolverEnhancers,
        }),
      ];
      const app = await startApp({ policies, ...options }, { imports, providers });
      const ask = (type, ids, headers = {}) => {
        const query = 'query($all: [_Any!]!) { _entities(representations: $all) { __typename } }';
        const all = [type].flat().flatMap((__typename) => ids.map((id) => ({ __typename, id })));
        return app.send('/graphql', { headers, body: { query, variables: { all } } });
      };
      const errorsOf = async (...args) =>
        ((await ask(...args)).body.errors ?? []).map(({ extensions }) => extensions.policy);
      return { ...app, ask, errorsOf, slow, resolved };
    }

    it('is charged once by the global policy, whatever it asks for, and shares that with other fields', async () => {
      const { ask, errorsOf, send, resolved } = await start({
        globalPolicy: fixedWindow('3/minute'),
      });
      expect(await errorsOf('User', [1, 2, 3, 4])).toEqual([]);
      expect(await errorsOf('Plain', [5])).toEqual([]);
      await send('/graphql', { body: { query: '{ ping }' } });
      const { body, headers } = await ask('User', [6, 7]);
      expect(body.errors).toMatchObject([
        { path: ['_entities'], extensions: { code: 'RATE_LIMITED' } },
      ]);
      expect(headers['retry-after']).toBe('60');
      expect([await errorsOf('Free', [8]), resolved]).toEqual([[], [1, 2, 3, 4, 8]]);
    });

    it("takes its resolver's class policy, and holds the permit until every reference is resolved", async () => {
      const { errorsOf, slow, service } = await start({});
      const first = errorsOf('Order', [1, 'slow']);
      await until(() => slow.entered === 1);
      expect(await errorsOf('Order', [2])).toEqual(['orders']);
      slow.open();
      expect([await first, service.policy('orders').statistics().held]).toEqual([[], 0]);
    });

    it("takes the highest cost of its types, and each one's own limits", async () => {
      const { errorsOf, service } = await start({});
      expect(await errorsOf(['Cheap', 'Dear', 'Tight'], [1])).toEqual([]);
      expect(await errorsOf(['Cheap', 'Tight'], [2])).toEqual(['api']);
      expect((await service.policy('api').peek('127.0.0.1')).quotas[0].remaining).toBe(79);
    });

    it.each([
      ['Write', [90, 40]],
      ['Flat', [90, 5]],
    ])('takes the highest cost of each unit, for Read and %s', async (type, charged) => {
      const { errorsOf, service } = await start({});
      expect(await errorsOf(['Read', type], [1])).toEqual([]);
      const { quotas } = await service.policy('llm').peek('127.0.0.1');
      expect(quotas.map(({ used }) => used)).toEqual(charged);
    });

    if (guardsRun) {
      it("counts the user that a reference's guard signs in", async () => {
        const { errorsOf, resolved } = await start({
          globalPolicy: { key: byUser(), limits: '1/minute' },
        });
        const errors = [];
        for (const user of ['ann', 'bob', 'ann']) {
          errors.push((await errorsOf('User', [1, 2], { user })).length);
        }
        expect([errors, resolved.length]).toEqual([[0, 0, 2], 4]);
      });

      it('still counts each reference under a decorator of its own', async () => {
        const { errorsOf } = await start({ globalPolicy: '9/minute' });
        expect(await errorsOf('Each', [1, 2, 3])).toEqual(['each']);
      });
    }
  },
);
