import {
  BadRequestException,
  Catch,
  Controller,
  Get,
  HttpCode,
  HttpException,
  Post,
  UseFilters,
} from '@nestjs/common';
import { APP_FILTER } from '@nestjs/core';
import {
  ApiExtraModels,
  ApiOkResponse,
  ApiProduces,
  ApiProperty,
  ApiResponse,
  SwaggerModule,
} from '@nestjs/swagger';
import {
  byUser,
  concurrency,
  DisableRateLimiting,
  EnableRateLimiting,
  fixedWindow,
  leakyBucket,
  RateLimitExceededException,
  shared,
  tokenBucket,
} from 'nestjs-sluice';
import { ADAPTERS, startApp } from '../support/app.js';
import { limitedRoute, route } from '../support/fixtures.js';

class Order {
  @ApiProperty() id: number;
}

const createDocument = (app) => SwaggerModule.createDocument(app, { openapi: '3.0.0', info: {} });

describe.each(ADAPTERS)('Swagger on %s', (adapter) => {
  /** The responses of each path's one operation. They must be the same before and after init. */
  async function document(options, ...controllers) {
    let early;
    const { app } = await startApp(options, {
      adapter,
      controllers,
      configure: (app) => (early = createDocument(app)),
    });
    expect(createDocument(app)).toEqual(early);
    return Object.fromEntries(
      Object.entries(early.paths).map(([path, methods]) => [
        path,
        Object.values(methods)[0].responses,
      ]),
    );
  }
  const statusesOf = (paths) =>
    Object.fromEntries(
      Object.entries(paths).map(([path, responses]) => [path, Object.keys(responses).join(' ')]),
    );

  it('gives a limited operation a 429 with its limits, headers and schema', async () => {
    const policies = {
      api: {
        key: byUser(),
        limits: ['100/minute', tokenBucket('20/second', { burst: 50 })],
        cost: 2,
      },
      reports: {
        key: shared(),
        limits: [concurrency(4), fixedWindow('9/month', { align: 'calendar' })],
        headers: 'x-ratelimit',
      },
      paced: leakyBucket('5/15m', { capacity: 1 }),
      '<b>plan</b>': { key: () => 'a', stage: 'afterAuth', limits: () => '1/s' },
    };
    const { 429: response } = (await document({ policies }, limitedRoute(Object.keys(policies))))[
      '/'
    ];
    expect(response.description.split('\n')).toEqual([
      'Too Many Requests. Rate limits:',
      '',
      '- 100 per minute, per user; a call costs 2',
      '- 20 per second, per user, in bursts of up to 50; a call costs 2',
      '- 4 at once, shared by all callers',
      '- 9 per month, shared by all callers, by the UTC calendar',
      '- 5 per 15 minutes, per IP address, evenly spaced',
      '- varying limits, per caller',
    ]);
    expect(Object.keys(response.headers).join(' ')).toBe(
      'Retry-After RateLimit RateLimit-Policy X-RateLimit-Limit X-RateLimit-Remaining X-RateLimit-Reset',
    );
  });

  it.each([
    [false, 'application/json'],
    [true, 'application/problem+json'],
  ])(
    'documents the body that is really sent, with problemDetails %p',
    async (problemDetails, type) => {
      const { app, send } = await startApp(
        { problemDetails },
        { adapter, controllers: [limitedRoute('1/second')] },
      );
      const { paths, components } = createDocument(app);
      const { schema, example } = paths['/'].get.responses[429].content[type];
      await send('/');
      const { body } = await send('/');
      expect(example).toEqual(body);
      expect(schema).toEqual({ $ref: '#/components/schemas/RateLimitRejection' });
      const { properties, required } = components.schemas.RateLimitRejection;
      expect(Object.keys(properties)).toEqual(Object.keys(body));
      expect(required).toEqual(
        Object.keys(body).filter((name) => !['rejectedBy', 'retryAfter'].includes(name)),
      );
    },
  );

  it('marks the limited operations alone, by their own status, and keeps what was there', async () => {
    @Controller()
    class Routes {
      @Get('global') global() {}
      @Post('create') create() {}
      @Post('accept') @HttpCode(202) accept() {}
      @Get('typed') @ApiOkResponse({ type: Order }) typed() {}
      @Get('own') @ApiResponse({ status: 429, description: 'Mine.' }) own() {}
      @Get('off') @DisableRateLimiting() off() {}
      @Get('shadow')
      @EnableRateLimiting({ limits: '1/s', shadow: true }, { skipGlobal: true })
      shadow() {}
      @Get('unlimited') @EnableRateLimiting({ limits: [] }, { skipGlobal: true }) unlimited() {}
      @Get('busy')
      @EnableRateLimiting({ limits: '1/s', statusCode: 503 }, { skipGlobal: true })
      busy() {}
    }
    @Controller('class')
    @ApiResponse({ status: 429, description: 'Ours.' })
    class Declared {
      @Get() index() {}
    }
    const paths = await document({ globalPolicy: '5/s' }, Routes, Declared);
    expect(statusesOf(paths)).toEqual({
      '/global': '200 429',
      '/create': '201 429',
      '/accept': '202 429',
      '/typed': '200 429',
      '/own': '429',
      '/off': '200',
      '/shadow': '200',
      '/unlimited': '200',
      '/busy': '200 503',
      '/class': '200 429',
    });
    expect(paths['/typed'][200].content['application/json'].schema.$ref).toBe(
      '#/components/schemas/Order',
    );
    expect([paths['/own'][429], paths['/class'][429]]).toEqual([
      { description: 'Mine.' },
      { description: 'Ours.' },
    ]);
  });

  it('keeps the types that loadPluginMetadata brings later', async () => {
    const Routes = limitedRoute('1/s');
    const { app } = await startApp({}, { adapter, controllers: [Routes] });
    const controllers = [[Promise.resolve({ Routes }), { Routes: { index: { type: [Order] } } }]];
    await SwaggerModule.loadPluginMetadata(async () => ({ '@nestjs/swagger': { controllers } }));
    const { responses } = createDocument(app).paths['/'].get;
    expect(Object.keys(responses)).toEqual(['200', '429']);
    expect(responses[200].content['application/json'].schema).toEqual({
      type: 'array',
      items: { $ref: '#/components/schemas/Order' },
    });
  });

  it("shows each heir of a handler its own limits, and each app's in turn", async () => {
    @Controller('base')
    @EnableRateLimiting('api')
    class Base {
      @Get() list() {}
    }
    @Controller('free')
    @DisableRateLimiting()
    class Free extends Base {}
    @Controller('tight')
    @EnableRateLimiting('1/day')
    class Tight extends Base {}
    @Controller('grandchild')
    @DisableRateLimiting()
    class Grandchild extends Tight {}

    for (const api of ['5 per minute', '7 per hour']) {
      const paths = await document({ policies: { api } }, Grandchild, Free, Tight, Base);
      for (const path of ['/free', '/grandchild']) {
        expect(paths[path]).toEqual({ 200: { description: '' } });
      }
      expect(paths['/tight'][429].description).toMatch(/\n\n- 1 per day, per IP address$/);
      expect(paths['/base'][429].description).toContain(`\n\n- ${api}, per IP address`);
    }
    for (const off of [{ swagger: false }, { enabled: false }]) {
      expect(statusesOf(await document({ policies: { api: '1/s' }, ...off }, Tight, Base))).toEqual(
        { '/tight': '200', '/base': '200' },
      );
    }
  });
});

describe('Swagger, for an app with its own ways', () => {
  async function document(options, decorators = [], setup = {}) {
    const controllers = [route(EnableRateLimiting('api'), ...decorators)];
    const { app } = await startApp(
      { policies: { api: '1/s' }, ...options },
      { controllers, ...setup },
    );
    const { paths, components } = createDocument(app);
    return { responses: paths['/'].get.responses, schemas: Object.keys(components.schemas) };
  }
  const filterOf = (...types) => {
    @Catch(...types)
    class Filter {
      catch() {}
    }
    return Filter;
  };
  const onRejected = () => {};
  const ours = { type: RateLimitExceededException };

  // prettier-ignore
  it.each([
    ['a hook', { onRejected }, [], {}, undefined],
    ["a policy's hook", { policies: { api: { limits: '1/s', onRejected } } }, [], {}, undefined],
    ['a filter on the route', {}, [UseFilters(filterOf(RateLimitExceededException))], {}, undefined],
    ['an APP_FILTER', {}, [], { providers: [{ provide: APP_FILTER, useClass: filterOf(HttpException) }] }, undefined],
    ['a late filter for all', {}, [], { configure: (app) => app.useGlobalFilters(new (filterOf())()) }, undefined],
    ['a filter for something else', {}, [UseFilters(filterOf(BadRequestException))], {}, 'RateLimitRejection'],
    ['a hook that leaves the body', { onRejected, swagger: ours }, [], {}, 'RateLimitRejection'],
    ['another media type', {}, [ApiProduces('text/csv')], {}, 'RateLimitRejection'],
    ['a type', { onRejected, swagger: { type: Order } }, [], {}, 'Order'],
    ["a policy's type", { policies: { api: { limits: '1/s', swagger: { type: Order } } } }, [], {}, 'Order'],
  ])('documents the right body, or none, with %s', async (_, options, decorators, setup, name) => {
    const { responses, schemas } = await document(options, decorators, setup);
    expect(responses[429].content?.['application/json'].schema.$ref.split('/').at(-1)).toBe(name);
    expect(schemas).toEqual(name ? [name] : []);
  });

  it("keeps a route's extra models", async () => {
    expect((await document({}, [ApiExtraModels(Order)])).schemas).toEqual([
      'Order',
      'RateLimitRejection',
    ]);
  });

  it('documents the 503 of a policy that rejects in an outage', async () => {
    const { responses } = await document({ onStoreFailure: 'reject' });
    expect(responses[503]).toMatchObject({
      description: 'Service Unavailable. The rate limit cannot be checked right now.',
      content: { 'application/json': { example: { statusCode: 503, reason: 'storeDown' } } },
    });
  });

  it.each([
    [{ description: 'See <b>your\nplan</b>.' }, [], '- See &lt;b>your plan&lt;/b>.'],
    [
      { description: 'Yours.' },
      [EnableRateLimiting('api', { limits: '2/s' })],
      '- 2 per second, per IP address',
    ],
    [{ key: byUser((user) => user.organisation) }, [], '- 1 per second, per caller'],
    [{ shadow: () => true }, [], '- 1 per second, per IP address'],
    [
      { limits: fixedWindow('9/day', { unit: 'tokens' }) },
      [],
      '- 9 tokens per day, per IP address',
    ],
  ])('describes %j', async (policy, decorators, line) => {
    const { responses } = await document(
      { policies: { api: { limits: '1/s', ...policy } } },
      decorators,
    );
    expect(responses[429].description.split('\n').slice(2)).toEqual([line]);
  });
});
