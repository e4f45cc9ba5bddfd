/**
 * List your policies' names in it, and a misspelt one fails to compile:
 * `declare module 'nestjs-sluice' { interface PolicyNames { api: true; login: true } }`.
 */
// eslint-disable-next-line @typescript-eslint/no-empty-object-type -- apps fill it
export interface PolicyNames {}

/** A policy's name: any text, until the app augments `PolicyNames`. */
export type PolicyName = [keyof PolicyNames] extends [never]
  ? string
  : // eslint-disable-next-line @typescript-eslint/no-redundant-type-constituents -- likewise
    Extract<keyof PolicyNames, string> | 'global';
