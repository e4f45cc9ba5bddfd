import { Controller, Get, Sse, UnauthorizedException, type INestApplication } from '@nestjs/common';
import { APP_GUARD } from '@nestjs/core';
import { DocumentBuilder, SwaggerModule } from '@nestjs/swagger';
import { HealthCheck, HealthCheckService, TerminusModule } from '@nestjs/terminus';
import {
  concurrency,
  EnableRateLimiting,
  RateLimiterHealthIndicator,
  RateLimiterService,
} from 'nestjs-sluice';
import { NEVER, startWith } from 'rxjs';
import { start, until } from './start';

@Controller()
class Routes {
  @Get('limited')
  @EnableRateLimiting({ limits: '2/minute' })
  limited() {}

  @Get('free')
  free() {}

  @Sse('events')
  @EnableRateLimiting('streams')
  events() {
    return NEVER.pipe(startWith({ data: 'hello' }));
  }
}

@Controller('health')
class Health {
  constructor(
    private readonly health: HealthCheckService,
    private readonly limiter: RateLimiterHealthIndicator,
  ) {}

  @Get()
  @HealthCheck()
  check() {
    return this.health.check([() => this.limiter.check('rateLimiter')]);
  }
}

const options = { policies: { streams: concurrency(1), all: '2/minute' } };
const controllers = [Routes];

describe.each(['express', 'fastify'])('on %s', (adapter) => {
  test('a rejection has its status, wait and body', async () => {
    const { url, statuses } = await start(options, { adapter, controllers });
    expect(await statuses(2, '/limited')).toEqual([200, 200]);
    const response = await fetch(`${url}/limited`);
    expect([response.status, response.headers.get('retry-after')]).toEqual([429, '60']);
    expect(await response.json()).toMatchObject({ reason: 'limit', retryAfter: 60 });
  });

  test('beforeAuth runs ahead of an APP_GUARD', async () => {
    const guard = { canActivate: () => Promise.reject(new UnauthorizedException()) };
    const providers = [{ provide: APP_GUARD, useValue: guard }];
    const { statuses } = await start(options, { adapter, controllers, providers });
    expect(await statuses(3, '/limited')).toEqual([401, 401, 429]);
  });

  test('the middleware counts unknown paths', async () => {
    const configure = async (app: INestApplication) => {
      // Nest 10's Fastify adapter has no `use` until it has registered middie.
      if (adapter === 'fastify') await app.getHttpAdapter().init?.();
      app.use(app.get(RateLimiterService).middleware('all'));
    };
    const { statuses } = await start(options, { adapter, controllers, configure });
    expect(await statuses(3, '/unknown')).toEqual([404, 404, 429]);
  });

  test('an event stream holds its permit until its client leaves', async () => {
    const { url, statuses, held } = await start(options, { adapter, controllers });
    const stream = await fetch(`${url}/events`);
    expect([stream.status, ...(await statuses(1, '/events'))]).toEqual([200, 429]);
    await stream.body!.cancel();
    await until(() => held('streams') === 0);
    const next = await fetch(`${url}/events`);
    expect(next.status).toBe(200);
    await next.body!.cancel();
  });
});

test('Swagger shows the 429 beside the 200', async () => {
  const { app } = await start(options, { controllers });
  const { paths, components } = SwaggerModule.createDocument(app, new DocumentBuilder().build());
  expect(Object.keys(paths['/limited'].get!.responses)).toEqual(['200', '429']);
  expect(Object.keys(paths['/free'].get!.responses)).toEqual(['200']);
  expect(components!.schemas!.RateLimitRejection).toMatchObject({
    properties: {
      statusCode: { type: 'integer' },
      reason: { enum: expect.arrayContaining(['limit']) },
    },
    required: ['statusCode', 'error', 'message', 'policy', 'reason'],
  });
});

test('Terminus takes the health indicator', async () => {
  const { url } = await start(options, { imports: [TerminusModule], controllers: [Health] });
  expect(await (await fetch(`${url}/health`)).json()).toMatchObject({
    status: 'ok',
    info: { rateLimiter: { status: 'up', store: 'up' } },
  });
});
