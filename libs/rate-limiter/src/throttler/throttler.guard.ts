import { Inject, Injectable, SetMetadata, type CanActivate } from '@nestjs/common';
import { guardsOn, THROTTLER } from '../nest/planning/unread-throttles.js';
import { RateLimiterService } from '../nest/rate-limiter.service.js';
import { SettingError } from '../options/setting.js';

/**
 * Takes the place of the throttler's guard in `@UseGuards`, and marks a class or handler as throttled.
 * It decides nothing itself.
 */
@Injectable()
@SetMetadata(`${THROTTLER}GUARD`, true)
export class ThrottlerGuard implements CanActivate {
  // The service is injected so that an app without `RateLimiterModule` fails to start.
  constructor(@Inject(RateLimiterService) protected readonly service: RateLimiterService) {
    if (new.target === ThrottlerGuard) return;
    throw new SettingError(
      `${new.target.name} extends our ThrottlerGuard, which calls none of its methods. Move them into ` +
        'the options of fromThrottler, such as getTracker, and use ThrottlerGuard itself.',
    );
  }

  canActivate(): boolean {
    return true;
  }
}

export function hasGuard(targets: readonly object[]): boolean {
  return guardsOn(targets).some(
    (guard) => guard === ThrottlerGuard || guard instanceof ThrottlerGuard,
  );
}
