/**
 * The part of an algorithm that every claim runs, as Lua statements. The general script wraps them in
 * functions, and a plain script pastes them into its loop, so the arithmetic is written once. The statements
 * can read `now`, `usage` (the limit's entry in the record) and the fields of `limit`.
 */
export interface Steps {
  /** Sets `result` to the permits in use. Runs only on an entry that has not expired. */
  readonly inUse: string;
  /** Sets `result` to the time until at most `target` permits are in use. */
  readonly timeUntil: string;
  /** Adds `amount` to the `used` permits, as a use at `time`. */
  readonly charge: string;
  /** An expression that is true for an entry which a plain script must leave to the general code. */
  readonly needsGeneral: string;
}

/** Declares the steps as the local functions `inUse`, `timeUntil` and `charge`. */
export function functionsOf(steps: Steps): string {
  return /* lua */ `
  local function inUse(usage, limit) local result ${steps.inUse} return result end
  local function timeUntil(usage, limit, target) local result ${steps.timeUntil} return result end
  local function charge(usage, limit, used, amount, time)
    time = time or now ${steps.charge}
    return usage[EXPIRES_AT]
  end`;
}
