// Starts an app on the memory store and closes it: in a worker of `node:cluster`, or by itself.
import cluster from 'node:cluster';
import { NestFactory } from '@nestjs/core';
import { RateLimiterModule } from 'nestjs-sluice';

if (cluster.isPrimary && process.argv[2] === 'cluster') cluster.fork();
else {
  const app = await NestFactory.createApplicationContext(RateLimiterModule.forRoot());
  await app.close();
  cluster.worker?.disconnect();
}
