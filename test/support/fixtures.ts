import { Controller, Get, Injectable, UnauthorizedException } from '@nestjs/common';
import { EnableRateLimiting } from 'nestjs-sluice';

/** Signs in whoever the `user` header names, and rejects a request without one. */
@Injectable()
export class AuthGuard {
  async canActivate(context) {
    const request = context.switchToHttp().getRequest();
    if (!request.headers.user) throw new UnauthorizedException();
    request.user = { sub: request.headers.user };
    return true;
  }
}

/** A controller with `GET /`, which has these decorators. */
export function route(...decorators) {
  @Controller()
  class TestController {
    @Get()
    index() {
      return 'ok';
    }
  }
  const { prototype } = TestController;
  Reflect.decorate(
    decorators,
    prototype,
    'index',
    Object.getOwnPropertyDescriptor(prototype, 'index'),
  );
  return TestController;
}

/** A controller with `GET /`, limited by these policies. */
export function limitedRoute(...args) {
  return route(EnableRateLimiting(...args));
}

export const as = (user) => ({ headers: { user } });
export const forwardedFor = (address) => ({ headers: { 'x-forwarded-for': address } });
