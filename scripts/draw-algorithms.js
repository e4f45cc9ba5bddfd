// Draws docs/images/algorithms.svg: what each algorithm admits of the same traffic. Run `npm run build` first.
import { writeFileSync } from 'node:fs';
import { NestFactory } from '@nestjs/core';
import {
  concurrency,
  fixedWindow,
  leakyBucket,
  MemoryStore,
  RateLimiterModule,
  RateLimiterService,
  slidingLog,
  slidingWindow,
  tokenBucket,
} from 'nestjs-sluice';
import { ManualClock } from 'nestjs-sluice/testing';

const END = 20_000;
const WORK_MS = 1500;
const burst = (from, count, gap) => Array.from({ length: count }, (_, n) => from + n * gap);
const ARRIVALS = [0, ...burst(4000, 14, 150), ...burst(8500, 5, 700), ...burst(14_000, 10, 150)];
const ROWS = {
  "fixedWindow('5/5s')": fixedWindow('5/5s'),
  "slidingWindow('5/5s')": slidingWindow('5/5s'),
  "slidingLog('5/5s')": slidingLog('5/5s'),
  "tokenBucket('5/5s')": tokenBucket('5/5s'),
  "leakyBucket('5/5s', { capacity: 3 })": leakyBucket('5/5s', { capacity: 3 }),
  'concurrency(3), 1.5 s of work': concurrency(3),
};

async function play(limit) {
  const clock = new ManualClock(0);
  const module = RateLimiterModule.forRoot({
    store: new MemoryStore({ clock }),
    policies: { limit },
  });
  const app = await NestFactory.createApplicationContext(module, { logger: false });
  const limiter = app.get(RateLimiterService).policy('limit');
  const calls = [];
  const work = () => {
    calls.push({ at: clock.now(), admitted: true });
    return new Promise((resolve) => clock.schedule(WORK_MS, resolve));
  };
  for (let now = 0; now < END; now += 50) {
    if (ARRIVALS.includes(now)) limiter.run('client', work).catch(() => calls.push({ at: now }));
    await clock.advance(0);
    await clock.advance(50);
  }
  await app.close();
  return calls;
}

const x = (ms) => (280 + (ms / END) * 680).toFixed(1);
const y = (row) => 50 + row * 40;
const tick = (at, from, to, colour) =>
  `<path d="M${x(at)} ${from}V${to}" stroke="${colour}" stroke-width="3"/>`;
const label = (row, text) =>
  `<text x="12" y="${y(row) + 4}">${text}</text><path d="M270 ${y(row)}H960" stroke="#bbb"/>`;
const [ADMITTED, REJECTED] = ['#0b6e4f', '#e08e45'];

const shapes = [
  label(0, 'requests arrive'),
  ...ARRIVALS.map((at) => tick(at, y(0) - 14, y(0), '#555')),
];
for (const [index, [name, limit]] of Object.entries(ROWS).entries()) {
  const line = y(index + 1);
  shapes.push(label(index + 1, name));
  for (const { at, admitted } of await play(limit)) {
    shapes.push(
      admitted ? tick(at, line - 14, line, ADMITTED) : tick(at, line, line + 8, REJECTED),
    );
  }
}
for (const at of burst(0, 4, 5000)) {
  shapes.push(`<text x="${x(at)}" y="325" text-anchor="middle">${at / 1000} s</text>`);
}
shapes.push(
  `<text x="280" y="20" fill="${ADMITTED}">above the line: starts</text><text x="480" y="20" fill="#b3621b">below the line: rejected</text>`,
);

writeFileSync(
  'docs/images/algorithms.svg',
  `<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 980 340" font-family="monospace" font-size="11.5">
<rect width="980" height="340" fill="#fff"/>\n${shapes.join('\n')}\n</svg>\n`,
);
