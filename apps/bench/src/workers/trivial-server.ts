// Serves the trivial route behind one guard, or none.
import type { Setup } from '../contenders/contender.js';
import { trivialApp, type Guard } from '../contenders/guards.js';
import { createApp, listen, type Platform } from '../contenders/nest-app.js';
import { serve } from '../harness/child.js';

const api = {
  async start(platform: Platform, guard: Guard, setup: Setup): Promise<string> {
    return listen(await createApp(platform, await trivialApp(guard, setup)));
  },

  cpuMicroseconds(): number {
    const { user, system } = process.cpuUsage();
    return user + system;
  },
};
export type TrivialServerApi = typeof api;
serve(api);
