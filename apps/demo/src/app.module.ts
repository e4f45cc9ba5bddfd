import { Module } from '@nestjs/common';
import { ConfigModule, ConfigService } from '@nestjs/config';
import { ModuleRef } from '@nestjs/core';
import { byUser, RateLimiterModule, RateLimiterService, tokenBucket } from 'nestjs-sluice';
import { RedisStore } from 'nestjs-sluice/redis';
import { AuthModule } from './auth/auth.module.js';
import { countStrike } from './auth/login.policy.js';
import { CatalogueController } from './catalogue/catalogue.controller.js';
import { GenerationModule } from './generation/generation.module.js';
import { logRejections } from './operations/log-rejections.js';
import { OperationsModule } from './operations/operations.module.js';
import { PaymentsController } from './payments/payments.controller.js';
import { ReportsModule } from './reports/reports.module.js';

@Module({
  imports: [
    ConfigModule.forRoot({ isGlobal: true }),
    RateLimiterModule.forRootAsync({
      inject: [ConfigService, ModuleRef],
      useFactory: (config: ConfigService, modules: ModuleRef) => {
        const url = config.get<string>('REDIS_URL');
        return {
          enabled: config.get<string>('RATE_LIMIT_ENABLED', 'true'),
          trustedProxies: config.get<string>('TRUSTED_PROXIES'),
          store: url ? new RedisStore({ url }) : undefined,
          globalPolicy: config.get<string>('GLOBAL_RATE', '300/minute'),
          onDecision(lease, ctx) {
            logRejections(lease, ctx);
            // The service is built from these options, so it is looked up late, and not injected.
            return countStrike(lease, ctx, modules.get(RateLimiterService, { strict: false }));
          },
          policies: {
            catalogue: config.get<string>('CATALOGUE_RATE', '5/minute'),
            payment: {
              key: byUser(),
              limits: tokenBucket(config.get<string>('PAYMENT_RATE', '10/minute'), { burst: 3 }),
            },
          },
        };
      },
    }),
    AuthModule,
    GenerationModule,
    ReportsModule,
    OperationsModule,
  ],
  controllers: [CatalogueController, PaymentsController],
})
export class AppModule {}
