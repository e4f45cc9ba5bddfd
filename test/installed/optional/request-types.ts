import type { FastifyRequest } from 'fastify';
import type { RateLimiterService } from 'nestjs-sluice';

// It only has to compile.
export const addressOf = (limits: RateLimiterService, request: FastifyRequest) =>
  limits.addressOf(request);
