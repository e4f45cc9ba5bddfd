import { HttpException } from '@nestjs/common';
import type { Log } from '../../engine/report/reporter.js';
import { SettingError } from '../../options/setting.js';

/** GraphQL, and many a filter, send a client the error's message. Advice on settings is for the log. */
export function hideAdvice(error: unknown, log: Log): unknown {
  if (!(error instanceof SettingError)) return error;
  log.error(error.message, error.stack);
  return new HttpException({ statusCode: 500, message: 'Internal server error' }, 500);
}
