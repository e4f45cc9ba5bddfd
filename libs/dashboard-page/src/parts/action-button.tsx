import { createContext, type ComponentChildren } from 'preact';
import { useContext } from 'preact/hooks';
import type { Action, KeyChoice, NamedCount, OverrideView } from '../server.js';

/** A change that waits for its confirmation. */
export interface Proposal {
  action: Action;
  policy: string;
  /** Both are absent for all keys. */
  choice?: KeyChoice;
  label?: string;
  /** For an override: the limits that are known. */
  counts?: NamedCount[];
  /** The override that the change would replace or end. */
  current?: OverrideView;
}

/** Undefined where nothing can be changed. */
export const Propose = createContext<((proposal: Proposal) => void) | undefined>(undefined);

export function ActionButton({
  children,
  ...proposal
}: Proposal & { children: ComponentChildren }) {
  const propose = useContext(Propose);
  if (!propose) return null;
  return (
    <button
      type="button"
      class={proposal.action === 'override' ? 'primary' : ''}
      onClick={() => propose(proposal)}
    >
      {children}
    </button>
  );
}
