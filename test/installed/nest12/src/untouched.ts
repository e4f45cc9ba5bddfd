import { Controller, Module } from '@nestjs/common';
import { NestFactory } from '@nestjs/core';
import { EnableRateLimiting, InjectRateLimiter, RateLimiterModule } from 'nestjs-sluice';
import { AppController } from './app.module.js';

declare module 'nestjs-sluice' {
  interface PolicyNames {
    api: true;
  }
}

EnableRateLimiting(['api', '5/minute', '0.5/s', { limits: '1/s' }], { skipGlobal: ['global'] });
// @ts-expect-error A misspelt name doesn't compile.
EnableRateLimiting('apu');
// @ts-expect-error Nor in a list.
EnableRateLimiting(['api', 'apu']);
// @ts-expect-error Nor anywhere else.
InjectRateLimiter('apu');

@Controller('heir')
class Heir extends AppController {}

@Module({ imports: [RateLimiterModule.forRoot({ policies: { api: '1/s' } })], controllers: [Heir] })
class HeirModule {}

await (await NestFactory.createApplicationContext(HeirModule, { logger: false })).close();
const keys: string[] = Reflect.getMetadataKeys(Heir.prototype.get);
console.log([Object.hasOwn(Heir.prototype, 'get'), keys.some((key) => /swagger/.test(key))].join());
