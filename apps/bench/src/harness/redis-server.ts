import assert from 'node:assert/strict';
import { execFile, spawn, spawnSync, type ChildProcess } from 'node:child_process';
import { once } from 'node:events';
import { mkdtempSync, rmSync } from 'node:fs';
import { createServer, type AddressInfo } from 'node:net';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { promisify } from 'node:util';
import { kill, own } from './processes.js';
import { until } from './until.js';

/** Undefined if there is no redis-server on the path. */
export const redisVersion = /v=(\S+)/.exec(
  String(spawnSync('redis-server', ['--version']).stdout),
)?.[1];

/** A redis-server on a free loopback port, with no persistence. */
export class RedisServer {
  private readonly folder = mkdtempSync(join(tmpdir(), 'sluice-bench-'));
  private process!: ChildProcess;

  private constructor(
    readonly port: number,
    private readonly flags: string[],
  ) {
    process.on('exit', () => rmSync(this.folder, { recursive: true, force: true }));
  }

  static async create(flags: string[] = []): Promise<RedisServer> {
    assert(redisVersion, 'This needs redis-server, which is not installed.');
    const server = new RedisServer(await freePort(), flags);
    await server.start();
    return server;
  }

  async start(): Promise<void> {
    const flags = ['--bind', '127.0.0.1', '--port', `${this.port}`, '--save', '', ...this.flags];
    this.process = own(spawn('redis-server', flags, { cwd: this.folder, stdio: 'ignore' }));
    await this.waitFor('PONG', 'ping');
  }

  stop(): Promise<void> {
    return kill(this.process);
  }

  async cli(...args: string[]): Promise<string> {
    return (await promisify(execFile)('redis-cli', ['-p', `${this.port}`, ...args])).stdout;
  }

  async waitFor(reply: string, ...command: string[]): Promise<void> {
    const replies = async () => (await this.cli(...command).catch(() => '')).includes(reply);
    assert(await until(replies), `redis-server never answered ${reply}`);
  }
}

/** Three masters. */
export async function createCluster(): Promise<RedisServer[]> {
  const nodes: RedisServer[] = [];
  while (nodes.length < 3) {
    const busPort = `${await freePort()}`;
    nodes.push(await RedisServer.create(['--cluster-enabled', 'yes', '--cluster-port', busPort]));
  }
  const addresses = nodes.map(({ port }) => `127.0.0.1:${port}`);
  await nodes[0]!.cli('--cluster', 'create', ...addresses, '--cluster-yes');
  for (const node of nodes) await node.waitFor('cluster_state:ok', 'cluster', 'info');
  return nodes;
}

async function freePort(): Promise<number> {
  const server = createServer().listen(0, '127.0.0.1');
  await once(server, 'listening');
  const { port } = server.address() as AddressInfo;
  await once(server.close(), 'close');
  return port;
}
