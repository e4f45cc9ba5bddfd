// Loaded at start-up, and only by an app that has handlers for messages.
import type { Adapter } from './delivery.js';
import { grpcDelivery } from './grpc.js';
import { kafkaDelivery, watchKafka } from './kafka.js';
import { rabbitDelivery, watchRabbit } from './rabbitmq.js';
import { loadMicroservices } from './rpc.js';

let watching: Promise<void> | undefined;

/** Gives the adapter for all transporters. It has to be called before any server listens. */
export async function loadAdapter(): Promise<Adapter> {
  await (watching ??= loadMicroservices().then(({ ServerKafka, ServerRMQ }) => {
    watchKafka(ServerKafka.prototype);
    watchRabbit(ServerRMQ.prototype);
  }));
  return (args, clock, isEvent) => {
    if (has(args[1], 'getHeartbeat')) return kafkaDelivery(args, clock, isEvent);
    if (has(args[1], 'getChannelRef')) return rabbitDelivery(args, clock, isEvent);
    return has(args[2], 'getPeer') || has(args[0], 'getPeer') ? grpcDelivery(args) : {};
  };
}

function has(value: unknown, method: string): boolean {
  return typeof (value as Record<string, unknown> | undefined)?.[method] === 'function';
}
