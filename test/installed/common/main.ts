import { NestFactory } from '@nestjs/core';
import type { Request } from 'express';
import { RateLimiterService } from 'nestjs-sluice';
import { AppModule } from './app.module.js';

/** Boots the app, prints the statuses of three requests and its policies' names, and leaves nothing to keep it alive. */
async function main() {
  const app = await NestFactory.create(AppModule, { logger: ['error'] });
  await app.listen(0, '127.0.0.1');
  const statuses: number[] = [];
  for (let n = 0; n < 3; n++) statuses.push((await fetch(await app.getUrl())).status);
  const page = await fetch(`${await app.getUrl()}/limits`, { headers: { 'x-operator': 'ada' } });
  if (!(await page.text()).includes('Active overrides')) {
    throw new Error('The dashboard has no page.');
  }
  console.log(`${statuses.join()} ${app.get(RateLimiterService).routes()[0].policies.join()}`);
  await app.close();
}

export const addressOf = (limits: RateLimiterService, request: Request) =>
  limits.addressOf(request);

void main();
