// `npm run test:quick`: the core behaviour, on the memory store. It needs no build and no server
// program, so it leaves out whatever imports the dashboard, whose page has to be built.
import full from './jest.config.js';

// Workers inherit this, and skip the half of each suite that runs on Redis.
process.env.WITHOUT_REDIS = 'true';

const SUITES = [
  'algorithms/algorithms',
  'concurrency/permits',
  'http/{middleware,responses,client-addresses}',
  'module/shutdown',
  'policies/{blocks,decorators,handler-limits,keys,plans,route-rules}',
  'queues/{priority,several-policies}',
  'quotas/{periods,units}',
  'services/*',
  'stores/conformance',
  'swagger/*',
];

export default {
  ...full,
  testMatch: SUITES.map((suite) => `<rootDir>/test/${suite}.spec.ts`),
  globalTeardown: undefined,
};
