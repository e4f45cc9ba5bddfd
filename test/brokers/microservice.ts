import { Test } from '@nestjs/testing';
import { MemoryStore, RateLimiterModule, RateLimiterService } from 'nestjs-sluice';
import { ManualClock } from 'nestjs-sluice/testing';
import { closeAfterTest, recordingLogger } from '../support/app.js';

/** Starts a microservice: by itself, or inside an HTTP app that shares no settings with it. A `clock` of null is the system's. */
export async function startMicroservice(
  server,
  options,
  { isHybrid = false, clock = new ManualClock(), ...parts },
) {
  const logger = recordingLogger();
  const imports = [
    RateLimiterModule.forRoot({
      store: new MemoryStore({ clock: clock ?? undefined }),
      ...options,
    }),
  ];
  const module = await Test.createTestingModule({ imports, ...parts })
    .setLogger(logger)
    .compile();
  const app = isHybrid ? module.createNestApplication() : module.createNestMicroservice(server);
  let closing;
  const close = () => (closing ??= app.close());
  closeAfterTest({ close });
  const microservice = isHybrid ? app.connectMicroservice(server) : app;
  if (isHybrid) await app.init().then(() => app.startAllMicroservices());
  else await app.listen();
  const limiter = (name = 'test') => app.get(RateLimiterService).policy(name);
  return { microservice, close, clock, logs: logger.lines, limiter };
}
