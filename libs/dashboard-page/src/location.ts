import { useEffect, useState } from 'preact/hooks';
import type { KeyChoice } from './server.js';

/** Which page is shown. */
export interface Place {
  isChanges?: boolean;
  policy?: string;
  choice?: KeyChoice;
}

/** A typed key may be a secret, so the address bar gets only a random name for it. */
const typed = new Map<string, KeyChoice>();

export const OVERVIEW_LINK = '#';
export const CHANGES_LINK = '#changes';

export function linkTo(policy: string, id?: string): string {
  return `#${new URLSearchParams(id ? { policy, id } : { policy })}`;
}

export function showTyped(policy: string, choice: KeyChoice): void {
  const name = Math.random().toString(36).slice(2, 10);
  typed.set(name, choice);
  location.hash = String(new URLSearchParams({ policy, typed: name }));
}

function placeOf(hash: string): Place {
  const parameters = new URLSearchParams(hash.slice(1));
  const id = parameters.get('id');
  return {
    isChanges: parameters.has('changes'),
    policy: parameters.get('policy') ?? undefined,
    choice: id ? { id } : typed.get(parameters.get('typed') ?? ''),
  };
}

export function usePlace(): Place & { hash: string } {
  const [hash, setHash] = useState(location.hash);
  useEffect(() => addEventListener('hashchange', () => setHash(location.hash)), []);
  return { ...placeOf(hash), hash };
}
