import { RedisStore } from 'nestjs-sluice/redis';
import { RedisServer } from '../../support/redis-server.js';
import { Relay } from '../../support/relay.js';

export const LEASE_TTL_MS = 300_000;

/** A quick clock tick, so that a replica's first copy takes milliseconds. */
const CONFIG = ['hz 200'];

const EVICTED_KEYS = {
  evictCounts: /\{p\d/,
  evictEpoch: /:marker$/,
  evictReplies: /:reply:/,
  evictOverrides: /:board:overrides:/,
};

/** A server, and a relay to it for each app. A deadline that is missed by chance is one more fault. */
export class Network {
  relays = new Set();
  unplugged = [];
  /** A replica that has stopped following the server. */
  replica = undefined;
  /** Undoes the fault that the server has, if any. */
  mendServer = undefined;
  /** Whether a fault since the last audit may have left a batch without its answer. */
  hasUnanswered = false;
  /** Whether apps may be recovering, as a fault has ended since the last audit. */
  isMended = false;
  isFrozen = false;

  async start(clock) {
    this.clock = clock;
    this.server = await RedisServer.start(CONFIG);
    return this;
  }

  async addRelay() {
    const relay = await Relay.start(this.server);
    this.relays.add(relay);
    return relay;
  }

  /** With no relay, the store is one that meets no fault. */
  storeOn(relay) {
    return new RedisStore({
      url: (relay ?? this.server).url,
      clock: this.clock,
      timeout: relay ? '100ms' : '20s',
      leaseTtl: `${LEASE_TTL_MS}ms`,
    });
  }

  failLink(fault, relay) {
    if (fault === 'cut') return relay.cut();
    this.hasUnanswered ||= fault !== 'down';
    if (fault === 'lostReply') relay.loseNextReply('down');
    else relay.fail(fault);
  }

  async failServer(fault) {
    const { server } = this;
    await this.mendTheServer();
    if (fault === 'full') {
      await server.cli('config', 'set', 'maxmemory', 1);
      this.mendServer = () => server.cli('config', 'set', 'maxmemory', 0);
    } else if (fault === 'frozen') {
      this.hasUnanswered = this.isFrozen = true;
      server.freeze();
      this.mendServer = () => server.thaw();
    } else {
      if (fault === 'restart') await server.cli('shutdown', 'save');
      await server.kill();
      if (fault === 'emptyRestart') server.dropData();
      this.mendServer = () => server.restart();
    }
  }

  /** Deletes keys of one kind, as a full Redis with an LRU policy would: every other count, or all of the rest. */
  async evict(fault) {
    await this.mendTheServer();
    const all = (await this.server.cli('keys', '*')).split('\n').sort();
    const keys = all
      .filter((key) => EVICTED_KEYS[fault].test(key))
      .filter((_, at) => fault !== 'evictCounts' || at % 2 === 0);
    if (keys.length > 0) await this.server.cli('del', ...keys);
  }

  async beginLag() {
    this.replica = await this.server.laggingReplica(CONFIG);
  }

  async endLag() {
    await this.replica?.stop();
    this.replica = undefined;
  }

  async failOver() {
    const old = this.server;
    this.server = this.replica;
    this.replica = this.mendServer = undefined;
    this.isFrozen = false;
    for (const relay of this.relays) relay.switchTo(this.server);
    await old.stop();
  }

  /** To Redis, a process that has gone is one that it never hears from again. */
  unplug(relay) {
    // The relay keeps its port, or the process could reach another run's relay there.
    relay.fail('down');
    this.relays.delete(relay);
    this.unplugged.push(relay);
  }

  async mend() {
    await this.mendTheServer();
    for (const relay of this.relays) relay.mend();
    this.isMended = true;
  }

  async mendTheServer() {
    this.isMended ||= this.isFrozen;
    await this.mendServer?.();
    this.mendServer = undefined;
    this.isFrozen = false;
  }

  async stop() {
    for (const relay of [...this.relays, ...this.unplugged]) relay.stop();
    await Promise.all([this.server.stop(), this.replica?.stop()]);
  }
}
