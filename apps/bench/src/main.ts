// npm run bench -- [group...] [--quick]
import { parseArgs } from 'node:util';
import { adaptive } from './groups/adaptive.js';
import { algorithms, limits } from './groups/algorithms.js';
import { dashboard, overrides } from './groups/dashboard.js';
import { http } from './groups/http.js';
import { guard, memory } from './groups/memory.js';
import { heap, stall } from './groups/million-keys.js';
import { queues } from './groups/queues.js';
import { cluster, functions, redis, scripts } from './groups/redis.js';
import { route } from './groups/route.js';
import { startUp } from './groups/start-up.js';
import { cellsOf, hardware, progress, table, type Row } from './harness/report.js';

// What an app's users feel comes first. The later groups mostly guard against regression.
const groups = new Map(
  Object.entries({
    route,
    'start-up': startUp,
    redis,
    scripts,
    queues,
    adaptive,
    memory,
    guard,
    algorithms,
    limits,
    heap,
    stall,
    functions,
    cluster,
    http,
    dashboard,
    overrides,
  }),
);

const { values, positionals } = parseArgs({
  options: { quick: { type: 'boolean', default: false } },
  allowPositionals: true,
});
const unknown = positionals.find((name) => !groups.has(name));
if (unknown) {
  console.error(`There is no group "${unknown}". Choose from: ${[...groups.keys()].join(', ')}.`);
  process.exit(2);
}

const rows: Row[] = [];
for (const name of positionals.length > 0 ? positionals : groups.keys()) {
  progress(`${name}…`);
  for await (const row of groups.get(name)!(values)) {
    rows.push(row);
    progress(`  ${cellsOf(row).filter(Boolean).join(' · ')}`);
  }
}

console.log(`\n${table(rows)}\n\n${hardware()}.`);
if (values.quick) console.log('A quick run: too short to rely on.');
