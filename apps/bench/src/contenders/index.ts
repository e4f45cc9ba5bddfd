import type { Contender, Setup } from './contender.js';
import { wholeGuard } from './guards.js';
import { expressRateLimit, fastifyRateLimit, rateLimiterFlexible, throttler } from './peers.js';
import { sluice } from './sluice.js';

const contenders = {
  'nestjs-sluice': sluice,
  'rate-limiter-flexible': rateLimiterFlexible,
  '@nestjs/throttler': throttler,
  'express-rate-limit': expressRateLimit,
  '@fastify/rate-limit': fastifyRateLimit,
  'nestjs-sluice guard': (setup: Setup) => wholeGuard('nestjs-sluice', setup),
  '@nestjs/throttler guard': (setup: Setup) => wholeGuard('@nestjs/throttler', setup),
};

export type ContenderName = keyof typeof contenders;

export function createContender(name: ContenderName, setup: Setup): Promise<Contender> {
  return contenders[name](setup);
}
