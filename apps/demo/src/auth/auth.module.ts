import { Module } from '@nestjs/common';
import { APP_GUARD } from '@nestjs/core';
import { byUser, fixedWindow, RateLimiterModule } from 'nestjs-sluice';
import { Accounts } from './accounts.js';
import { AuthGuard } from './auth.guard.js';
import { LoginController } from './login.controller.js';
import { LoginPolicy } from './login.policy.js';

@Module({
  imports: [
    RateLimiterModule.forFeature({
      policies: {
        'login-address': {
          limits: fixedWindow('20/hour'),
          refundIf: ({ ok }) => ok,
          headers: false,
        },
        'login-account': LoginPolicy,
        // It limits nothing, and only counts each key's bans for a week.
        'login-strikes': { key: byUser(), limits: fixedWindow('10/week', { soft: true }) },
      },
    }),
  ],
  controllers: [LoginController],
  providers: [Accounts, { provide: APP_GUARD, useClass: AuthGuard }],
  exports: [Accounts],
})
export class AuthModule {}
