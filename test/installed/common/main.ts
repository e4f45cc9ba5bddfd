import { NestFactory } from '@nestjs/core';
import { AppModule } from './app.module.js';

/** Boots the app, prints the statuses of three requests, and leaves nothing to keep it alive. */
async function main() {
  const app = await NestFactory.create(AppModule, { logger: ['error'] });
  await app.listen(0, '127.0.0.1');
  const statuses: number[] = [];
  for (let n = 0; n < 3; n++) statuses.push((await fetch(await app.getUrl())).status);
  console.log(statuses.join());
  await app.close();
}

void main();
