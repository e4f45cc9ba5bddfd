import { Module } from '@nestjs/common';
import { APP_GUARD } from '@nestjs/core';
import { fixedWindow, RateLimiterModule, type Outcome, type RateLimitContext } from 'nestjs-sluice';
import { Accounts } from './accounts.js';
import { AuthGuard } from './auth.guard.js';
import { LoginController } from './login.controller.js';

const failuresOnly = { refundIf: ({ ok }: Outcome) => ok, headers: false } as const;

/** The body has not been validated yet, so it may hold anything. */
function accountAndAddress({
  data,
  ip,
}: RateLimitContext<unknown, { account?: unknown } | undefined>) {
  return [typeof data?.account === 'string' ? data.account.trim().toLowerCase() : '', ip];
}

@Module({
  imports: [
    RateLimiterModule.forFeature({
      policies: {
        'login-address': { ...failuresOnly, limits: fixedWindow('20/hour') },
        'login-account': {
          ...failuresOnly,
          key: accountAndAddress,
          stage: 'beforeAuth',
          limits: fixedWindow('5/15m'),
          blockFor: '15m',
        },
      },
    }),
  ],
  controllers: [LoginController],
  providers: [Accounts, { provide: APP_GUARD, useClass: AuthGuard }],
  exports: [Accounts],
})
export class AuthModule {}
