import { useEffect, useState } from 'preact/hooks';
import type { KeyChoice } from './server.js';

/** Which page is shown. */
export interface Place {
  isChanges?: boolean;
  policy?: string;
  /** `null` for a key that was typed in another tab. */
  choice?: KeyChoice | null;
}

export const OVERVIEW_LINK = '#';
export const CHANGES_LINK = '#changes';

export function linkTo(policy: string, id?: string): string {
  return `#${new URLSearchParams(id ? { policy, id } : { policy })}`;
}

/** A typed key may be a secret, so the address bar gets only a random name. The tab keeps the key. */
export function showTyped(policy: string, choice: KeyChoice): void {
  const name = randomName();
  sessionStorage.setItem(`sluice:typed:${name}`, JSON.stringify(choice));
  location.hash = String(new URLSearchParams({ policy, typed: name }));
}

export function randomName(): string {
  return Math.random().toString(36).slice(2, 10);
}

function placeOf(hash: string): Place {
  const parameters = new URLSearchParams(hash.slice(1));
  const [id, typed] = [parameters.get('id'), parameters.get('typed')];
  const kept = () =>
    JSON.parse(sessionStorage.getItem(`sluice:typed:${typed}`)!) as KeyChoice | null;
  return {
    isChanges: parameters.has('changes'),
    policy: parameters.get('policy') ?? undefined,
    choice: id ? { id } : typed ? kept() : undefined,
  };
}

export function usePlace(): Place & { hash: string } {
  const [hash, setHash] = useState(location.hash);
  useEffect(() => addEventListener('hashchange', () => setHash(location.hash)), []);
  return { ...placeOf(hash), hash };
}
