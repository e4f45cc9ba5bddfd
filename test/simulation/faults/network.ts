import { RedisStore } from 'nestjs-sluice/redis';
import { PERSISTENT, RedisServer } from '../../support/redis-server.js';
import { Relay } from '../../support/relay.js';

export const LEASE_TTL_MS = 300_000;

/** A server, and a relay to it for each app. A deadline that is missed by chance is one more fault. */
export class Network {
  relays = [];
  stores = 0;
  /** Undoes the fault that the server has, if any. */
  mendServer = undefined;

  async start(apps, clock) {
    this.clock = clock;
    this.server = await RedisServer.start(PERSISTENT);
    while (this.relays.length < apps) this.relays.push(await Relay.start(this.server));
    return this;
  }

  createStore = () => {
    const relay = this.relays[this.stores++];
    return new RedisStore({
      url: (relay ?? this.server).url,
      clock: this.clock,
      timeout: relay ? '100ms' : '20s',
      leaseTtl: `${LEASE_TTL_MS}ms`,
    });
  };

  async begin(fault, app) {
    const { server } = this;
    const relay = this.relays[app];
    if (fault === 'cut') return relay.cut();
    if (fault === 'lostReply') return relay.loseNextReply('down');
    if (['down', 'slow', 'deaf'].includes(fault)) return relay.fail(fault);
    await this.mendServer?.();
    if (fault === 'full') {
      await server.cli('config', 'set', 'maxmemory', 1);
      this.mendServer = () => server.cli('config', 'set', 'maxmemory', 0);
    } else if (fault === 'frozen') {
      server.freeze();
      this.mendServer = () => server.thaw();
    } else {
      await server.kill();
      if (fault === 'emptyRestart') server.dropData();
      this.mendServer = () => server.restart();
    }
  }

  /** To Redis, a process that is killed is one that it never hears from again. */
  kill(app) {
    this.relays[app].fail('down');
    this.relays[app].isKilled = true;
  }

  async mend() {
    await this.mendServer?.();
    this.mendServer = undefined;
    for (const relay of this.relays) if (!relay.isKilled) relay.mend();
  }

  async stop() {
    for (const relay of this.relays) relay.stop();
    await this.server.stop();
  }
}
