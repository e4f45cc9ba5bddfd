import { randomBytes } from 'node:crypto';
import type { ConfigService } from '@nestjs/config';

export const DASHBOARD_PATH = '/dashboard';

/** A fixed password would let in anybody who has read this file. */
const madeUp = randomBytes(12).toString('base64url');

export function dashboardSignIn(config: ConfigService) {
  return { user: 'admin', password: config.get<string>('DASHBOARD_PASSWORD') || madeUp };
}
