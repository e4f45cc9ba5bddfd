import { Test } from '@nestjs/testing';
import { MemoryStore } from 'nestjs-sluice';
import { retryingFetch } from 'nestjs-sluice/client';
import { ManualClock, overrideRateLimiter } from 'nestjs-sluice/testing';
import { AppModule } from './app.module.js';

const clock = new ManualClock();
const builder = Test.createTestingModule({ imports: [AppModule] });
const module = await overrideRateLimiter(builder, { store: new MemoryStore({ clock }) }).compile();
const app = module.createNestApplication();
await app.listen(0, '127.0.0.1');

const url = await app.getUrl();
const status = async () => (await retryingFetch({ maxAttempts: 1 })(url)).status;
const statuses = [await status(), await status(), await status()];
await clock.advance('1h');
console.log([...statuses, await status()].join());
await app.close();
