import {
  createParamDecorator,
  Injectable,
  SetMetadata,
  UnauthorizedException,
  type CanActivate,
  type ExecutionContext,
} from '@nestjs/common';
import { Reflector } from '@nestjs/core';
import { Accounts, type User } from './accounts.js';

interface AuthRequest {
  headers: { authorization?: string };
  user?: User;
}

/** Lets a controller be called without a token. */
export const Public = () => SetMetadata(Public, true);

export const CurrentUser = createParamDecorator(
  (_, context: ExecutionContext) => context.switchToHttp().getRequest<AuthRequest>().user,
);

@Injectable()
export class AuthGuard implements CanActivate {
  constructor(
    private readonly accounts: Accounts,
    private readonly reflector: Reflector,
  ) {}

  canActivate(context: ExecutionContext): boolean {
    // Sockets sign in when they connect.
    if (context.getType() !== 'http' || this.reflector.get(Public, context.getClass())) return true;
    const request = context.switchToHttp().getRequest<AuthRequest>();
    request.user = this.accounts.byToken(request.headers.authorization?.replace(/^Bearer /i, ''));
    if (!request.user) throw new UnauthorizedException();
    return true;
  }
}
