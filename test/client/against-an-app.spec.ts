import { fixedWindow, MemoryStore, slidingWindow, tokenBucket } from 'nestjs-sluice';
import { retryingFetch } from 'nestjs-sluice/client';
import { startApp, tally } from '../support/app.js';
import { route } from '../support/fixtures.js';

it('100 calls through retryingFetch, ten at a time, all pass 20/second with few rejections', async () => {
  const run = async (api, headers = 'draft-12') => {
    const { url, service } = await startApp(
      { policies: { api }, globalPolicy: 'api', headers, store: new MemoryStore() },
      { controllers: [route()] },
    );
    const fetch = retryingFetch();
    const statuses = [];
    const worker = async () => {
      for (let n = 0; n < 10; n++) statuses.push((await fetch(url)).status);
    };
    await Promise.all(Array.from({ length: 10 }, worker));
    expect(tally(statuses)).toEqual({ 200: 100 });
    expect(service.policy('api').statistics().rejected).toBeLessThan(15);
  };
  await Promise.all([
    ...[fixedWindow, slidingWindow, tokenBucket].map((factory) => run(factory('20/second'))),
    run(fixedWindow('20/second'), 'x-ratelimit'),
  ]);
});
