import { hash } from 'node:crypto';
import type { Cluster, Redis, RedisOptions } from 'ioredis';
import { createClient, isCluster, type Source } from './clients.js';
import { causeOf, LOST } from './errors.js';
import { epochScript } from './lua/data-epoch.js';
import { scriptOf, type Script } from './scripts.js';

/** How long a silent socket or a Cluster client that reaches no node is given before it is replaced, at the least. */
const REPLACE_AFTER_MS = 5000;

export interface ConnectionListener {
  retryDelay(attempt: number): number;
  onOpen(): void;
  /** The connection is gone, or an attempt at it has failed. */
  onClose(): void;
  /** One node of a Cluster is gone. */
  onNodeClose(): void;
  /** A Cluster has said anew where its slots are. */
  onSlotsMoved(): void;
}

/** The commands that we send through ioredis. Mostly ioredis reconnects by itself, and this class mends the cases where it doesn't. */
export class Connection {
  /** Why the connection is closed. */
  lastError = 'not connected';
  private client: Redis | Cluster;
  /** Since when checks have failed with no node of a Cluster telling the present client where the slots are. */
  private lostSince = 0;
  /** How much each socket had read when it first missed a deadline. */
  private readonly silences = new WeakMap<object, { bytesRead: number; since: number }>();
  /** The scripts that each server has been sent. */
  private readonly loaded = new Map<string | undefined, Set<Script>>();

  constructor(
    private readonly source: Source,
    private readonly timeoutMs: number,
    private readonly listener: ConnectionListener,
  ) {
    this.client = this.connect();
  }

  get isOpen(): boolean {
    return this.client.status === 'ready';
  }

  /** The name of each slot's master, if this is a Cluster. */
  get masters(): (string | undefined)[] | false {
    return isCluster(this.client) && Array.from(this.client.slots, (nodes) => nodes?.[0]);
  }

  /**
   * Runs a batch's script. A server gets the script's text at first use, because a batch that was sent again after
   * `NOSCRIPT` would run behind later ones. `isMissing` is for when the server has lost the script all the same.
   */
  run(
    script: Script,
    slot: number,
    keys: string[],
    args: (string | number)[],
    isMissing = false,
  ): Promise<Buffer | number> {
    const { client } = this;
    const server = isCluster(client) ? client.slots[slot]?.[0] : undefined;
    let scripts = this.loaded.get(server);
    if (!scripts) this.loaded.set(server, (scripts = new Set()));
    const isLoaded = !isMissing && scripts.has(script);
    if (!isLoaded) scripts.add(script);
    const all = [isLoaded ? script.sha : script.lua, String(keys.length), ...keys, ...args];
    return client.callBuffer(isLoaded ? 'evalsha' : 'eval', all) as Promise<Buffer | number>;
  }

  /** Gives the first key's value. The `others` only count as used, which keeps LRU from evicting them. */
  async get(key: string, ...others: string[]): Promise<string | null> {
    return (await this.client.mget(key, ...others))[0]!;
  }

  sizeOfSet(key: string): Promise<number> {
    return this.client.zcard(key);
  }

  /** Runs a script whose order among other commands doesn't matter. `onMissing` runs before Redis is sent its text. */
  async evaluate(
    { sha, lua }: Script,
    keys: string[],
    args: (string | number)[] = [],
    onMissing?: () => Promise<unknown>,
  ): Promise<unknown> {
    try {
      return await this.client.evalsha(sha, keys.length, ...keys, ...args);
    } catch (error) {
      if (!(error as Error).message.includes('NOSCRIPT')) throw error;
      await onMissing?.();
      return this.client.eval(lua, keys.length, ...keys, ...args);
    }
  }

  /** Runs `send`, and writes what it sent to each node at once. */
  together(send: () => void): void {
    const { streams } = this;
    for (const stream of streams) stream.cork();
    try {
      send();
    } finally {
      for (const stream of streams) stream.uncork();
    }
  }

  /** Reads and renews a data epoch. An epoch that begins with `cold` was made on a new server. */
  renewEpoch(key: string): Promise<string> {
    const { client } = this;
    const { db = 0, keyPrefix } = client.options as RedisOptions;
    const warm = scriptOf(epochScript('warm', hash('sha1', `${db} ${keyPrefix ?? ''}${key}`)));
    const makeCold = () => client.eval(epochScript('cold'), 1, key);
    return this.evaluate(warm, [key], [], makeCold) as Promise<string>;
  }

  /** `twoApart` are two keys in different slots. */
  async describeServer(twoApart: string[]) {
    const [enforcesSlots, evictionPolicy] = await Promise.all([
      this.client.isCluster || this.refusesToSpan(twoApart),
      this.evictionPolicy(),
    ]);
    return { enforcesSlots, evictionPolicy };
  }

  /** Throws if the database can't be chosen. ioredis would go on in database 0. */
  async select(): Promise<void> {
    const { client } = this;
    if (!isCluster(client) && client.options.db) await client.select(client.options.db);
  }

  /** For while answers are owed: ends each connection that has long been silent, so that it is made anew. */
  dropSilent(): void {
    const now = performance.now();
    for (const stream of this.streams) {
      const { bytesRead } = stream;
      const silence = this.silences.get(stream);
      if (silence?.bytesRead !== bytesRead) {
        this.silences.set(stream, { bytesRead, since: now - this.timeoutMs });
      } else if (now - silence.since >= this.replaceAfterMs) stream.destroy();
    }
  }

  /** Looks for a way out of an outage where ioredis would not by itself. `failures` counts the failed checks in a row. */
  reconnect(failures: number): void {
    const { client } = this;
    const now = performance.now();
    if (failures === 1) this.lostSince = now;
    if (!isCluster(client)) {
      // ioredis gives up for good if Sentinel announces a new master while it is asking for one.
      if (client.status === 'end') client.connect().catch(() => {});
    } else if (now - this.lostSince >= this.replaceAfterMs) {
      // Each version of ioredis has states from which a Cluster never goes back to its seed addresses, as when
      // every node has moved. A new client starts from the seeds, whatever the old one's state was. A client
      // that still reaches a node is kept, as in a failover the seed may be the node that has died.
      client.disconnect();
      this.client = this.connect();
      this.lostSince = now;
      this.listener.onClose();
    } else if (this.isOpen) {
      // A dead node can't say that its slots have moved.
      client.refreshSlotsCache();
    }
  }

  close(): void {
    this.client.disconnect();
  }

  private connect(): Redis | Cluster {
    const { listener } = this;
    const client = createClient(this.source, this.timeoutMs, (n) => listener.retryDelay(n));
    // A client that has been replaced still emits events while it closes.
    const on = (event: string, handle: (error: Error) => void) =>
      client.on(event, (error: Error) => client === this.client && handle(error));
    on('error', (error) => {
      this.lastError = causeOf(error);
      if (!this.isOpen) listener.onClose();
    });
    on('ready', () => {
      // Without its ready check, ioredis 5 calls itself ready even if the socket closed during the handshake, as
      // it does while Redis is being killed. The reconnect that ioredis has scheduled would then find a ready
      // client and do nothing, and the outage would never end. So the status is put back.
      if (this.isOpen && !isCluster(client) && !client.stream.writable) {
        client.status = 'reconnecting';
        return;
      }
      this.lastError = LOST;
      this.loaded.clear();
      listener.onOpen();
    });
    on('close', () => listener.onClose());
    on('refresh', () => {
      this.lostSince = performance.now();
      listener.onSlotsMoved();
    });
    on('-node', () => listener.onNodeClose());
    return client;
  }

  private get replaceAfterMs(): number {
    return Math.max(REPLACE_AFTER_MS, 2 * this.timeoutMs);
  }

  /** Some hosts hide a Cluster behind one address, which then refuses a script with keys of two slots. */
  private async refusesToSpan(keys: string[]): Promise<boolean> {
    try {
      await this.client.eval('return 0', keys.length, ...keys);
      return false;
    } catch (error) {
      if (/CROSSSLOT|same (hash ?)?slot/i.test((error as Error).message)) return true;
      throw error;
    }
  }

  /** Undefined if no master evicts keys, or none says so: some hosts and ACL users lack `INFO`. */
  private async evictionPolicy(): Promise<string | undefined> {
    const { client } = this;
    const masters = isCluster(client) ? client.nodes('master') : [client];
    const infos = await Promise.all(masters.map((node) => node.info('memory').catch(() => '')));
    return /^maxmemory_policy:(?!noeviction)([\w-]+)/m.exec(infos.join('\n'))?.[1];
  }

  private get streams(): Redis['stream'][] {
    const { client } = this;
    // A node has none until its first command.
    return (isCluster(client) ? client.nodes() : [client])
      .map(({ stream }) => stream)
      .filter(Boolean);
  }
}
