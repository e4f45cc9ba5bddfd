import { digestOf, isPublic } from '../../engine/policy/key-id.js';
import type { Owner } from '../../engine/store.js';
import { algorithms } from '../../limits/algorithms/index.js';
import type { Limit } from '../../limits/limit.js';

/** A release that changes the format has to carry over what is stored under the old one. */
const FORMAT = 'v1';

/** The last word in the name of a data epoch's key. */
export const EPOCH_KEY = 'marker';

export function startOfKeys(prefix: string): string {
  return `${prefix}${FORMAT}:`;
}

/** The name of an owner's record. The braces put its ledgers in the same Cluster slot. */
export function recordKey(prefix: string, { scope, key }: Owner): string {
  return `${startOfKeys(prefix)}{${scope.id}:${isPublic(scope.kind, key) ? key : digestOf(key)}}`;
}

/** What follows a record's name in the name of a limit's ledger, if the limit has one. */
export function ledgerSuffix({ algorithm, id, held }: Limit): string | undefined {
  return held || algorithms[algorithm].logged ? `:${id}` : undefined;
}

/** Likewise for the ledger of a window's or bucket's pending charges. */
export function pendingSuffix({ id }: Limit): string {
  return `:${id}~pending`;
}

/** A key that belongs to no owner. Its tag puts it in a slot. */
export function ownKey(prefix: string, tag: string, name: string): string {
  return `${startOfKeys(prefix)}{${tag}}:${name}`;
}
