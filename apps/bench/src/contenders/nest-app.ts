import type { DynamicModule, INestApplication, LoggerService } from '@nestjs/common';
import { NestFactory } from '@nestjs/core';

export type Platform = 'Fastify' | 'Express';
export type AppParts = Omit<DynamicModule, 'module'>;

class AppModule {}

/** A logged error ends the process: a store that had failed over would be timed as if it hadn't. */
const strictLogger: LoggerService = {
  log() {},
  warn() {},
  error(message) {
    console.error(message);
    process.exit(1);
  },
};

export function createContext(parts: AppParts) {
  const root = { module: AppModule, ...parts };
  return NestFactory.createApplicationContext(root, { logger: strictLogger });
}

export async function createApp(
  platform: Platform,
  parts: AppParts,
  logger = strictLogger,
): Promise<INestApplication> {
  const adapter =
    platform === 'Fastify'
      ? new (await import('@nestjs/platform-fastify')).FastifyAdapter()
      : new (await import('@nestjs/platform-express')).ExpressAdapter();
  return (await NestFactory.create({ module: AppModule, ...parts }, adapter, { logger })).init();
}

/** Listens on a free loopback port, and gives the URL. */
export async function listen(app: INestApplication): Promise<string> {
  await app.listen(0, '127.0.0.1');
  return app.getUrl();
}
