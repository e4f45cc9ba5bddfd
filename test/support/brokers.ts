import { spawn, spawnSync } from 'node:child_process';
import { once } from 'node:events';
import { mkdtempSync, readFileSync, rmSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import amqp from 'amqplib';
import { freePort } from './redis-server.js';
import { until } from './until.js';

const programs = JSON.parse(readFileSync(new URL('programs.json', import.meta.url), 'utf8'));
const { kcat: KCAT, 'rabbitmq-server': RABBITMQ } = programs;

/** `describe`, or `describe.skip` where the program is missing. The run's summary says so. */
const describeWith = ({ command }) =>
  spawnSync('which', [command]).status === 0 ? describe : describe.skip;
export const describeWithKafka = describeWith(KCAT);
export const describeWithRabbitMq = describeWith(RABBITMQ);

async function stop(child) {
  if (child.kill('SIGKILL')) await once(child, 'exit');
}

/** librdkafka's mock broker, which speaks Kafka's protocol on a loopback port of its choice. */
export async function startKafka() {
  const flags = ['-b', 'unused', '-X', 'test.mock.num.brokers=1', '-P', '-t', 'keep'];
  const child = spawn(KCAT.command, flags, { stdio: ['pipe', 'ignore', 'pipe'] });
  let output = '';
  child.stderr.on('data', (chunk) => (output += chunk));
  const [broker] = await until(() => /127\.0\.0\.1:\d+/.exec(output));
  return { brokers: [broker], stop: () => stop(child) };
}

/** A RabbitMQ node of a test's own, with its own port mapper, all on loopback. */
export async function startRabbitMq() {
  const folder = mkdtempSync(join(tmpdir(), 'sluice-rabbit-'));
  const [port, mapperPort] = [await freePort(), await freePort()];
  writeFileSync(join(folder, 'plugins'), '[].');
  const config = [
    `listeners.tcp.only = 127.0.0.1:${port}`,
    'distribution.listener.interface = 127.0.0.1',
  ];
  writeFileSync(join(folder, 'rabbitmq.conf'), config.join('\n'));
  const env = {
    PATH: process.env.PATH,
    HOME: folder,
    LANG: 'C.UTF-8',
    ERL_EPMD_ADDRESS: '127.0.0.1',
    ERL_EPMD_PORT: mapperPort,
    RABBITMQ_NODENAME: `test${port}@localhost`,
    RABBITMQ_DIST_PORT: port + 10_000,
    RABBITMQ_CONFIG_FILE: join(folder, 'rabbitmq.conf'),
    RABBITMQ_ENABLED_PLUGINS_FILE: join(folder, 'plugins'),
    RABBITMQ_MNESIA_BASE: folder,
    RABBITMQ_LOG_BASE: folder,
    // Its script then becomes the server, so that there is one process to end.
    RABBITMQ_ALLOW_INPUT: 'yes',
    RABBITMQ_SERVER_ADDITIONAL_ERL_ARGS: '-noinput -start_epmd false +sbwt none',
  };
  const mapper = spawn('epmd', [], { env, stdio: 'ignore' });
  const server = spawn(RABBITMQ.command, [], { env, cwd: folder, stdio: 'ignore' });
  const url = `amqp://127.0.0.1:${port}`;
  const stopAll = async () => {
    await Promise.all([stop(server), stop(mapper)]);
    rmSync(folder, { recursive: true, force: true });
  };
  try {
    return {
      url,
      connection: await until(() => amqp.connect(url).catch(() => false), 90_000),
      stop: stopAll,
    };
  } catch (error) {
    await stopAll();
    throw error;
  }
}
