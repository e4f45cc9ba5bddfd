import { useEffect, useState } from 'preact/hooks';
import type { KeyChoice } from './server.js';

/** Which page is shown. */
export interface Place {
  isChanges?: boolean;
  policy?: string;
  choice?: KeyChoice;
}

/** A typed key may be a secret, so the address bar gets only its place in this list. */
const typed: KeyChoice[] = [];

export const OVERVIEW_LINK = '#';
export const CHANGES_LINK = '#changes';

export function linkTo(policy: string, id?: string): string {
  return `#${new URLSearchParams(id ? { policy, id } : { policy })}`;
}

export function showTyped(policy: string, choice: KeyChoice): void {
  location.hash = String(new URLSearchParams({ policy, typed: String(typed.push(choice) - 1) }));
}

function placeOf(hash: string): Place {
  const parameters = new URLSearchParams(hash.slice(1));
  const id = parameters.get('id');
  return {
    isChanges: parameters.has('changes'),
    policy: parameters.get('policy') ?? undefined,
    choice: id ? { id } : typed[Number(parameters.get('typed') ?? NaN)],
  };
}

export function usePlace(): Place & { hash: string } {
  const [hash, setHash] = useState(location.hash);
  useEffect(() => addEventListener('hashchange', () => setHash(location.hash)), []);
  return { ...placeOf(hash), hash };
}
