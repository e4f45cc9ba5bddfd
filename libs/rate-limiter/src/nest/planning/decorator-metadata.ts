import { declarerOf, type Prototype } from '../../swagger/inherited-methods.js';

/** What one of our decorators leaves on a class or a method. The planner checks the values. */
export type Decoration =
  | { kind: 'enable'; policy: unknown; options: unknown }
  | { kind: 'disable' }
  | { kind: 'lease'; policy: string | undefined };

const DECORATIONS = 'nestjs-sluice:marks';

/** A method's decorations are kept under its name, as a later decorator may replace the function. */
export function addDecoration(
  decoration: Decoration,
  target: object,
  method?: string | symbol,
): void {
  const decorations = Reflect.getOwnMetadata(DECORATIONS, target, method!) as
    Decoration[] | undefined;
  // Decorators run from the bottom up, so prepending keeps the order in which they are written.
  const all = [decoration, ...(decorations ?? [])];
  Reflect.defineMetadata(DECORATIONS, all, target, method!);
  // The decorations are kept on the function too, since a mixin copies only the function to another class.
  const declared: unknown = method && Object.getOwnPropertyDescriptor(target, method)?.value;
  if (typeof declared === 'function') Reflect.defineMetadata(DECORATIONS, all, declared);
}

/** A class's own decorations, or else those it inherits. */
export function classDecorations(type: object): Decoration[] {
  return (Reflect.getMetadata(DECORATIONS, type) as Decoration[] | undefined) ?? [];
}

/**
 * A method's decorations, from the nearest class that has any. The search ends at the class that wrote
 * the method, so an override doesn't inherit the limits of the method that it replaces.
 */
export function methodDecorations(prototype: Prototype, method: string): Decoration[] {
  const decorations = Reflect.getOwnMetadata(DECORATIONS, prototype, method) as
    Decoration[] | undefined;
  if (decorations) return decorations;
  if (prototype !== declarerOf(prototype, method)) {
    return methodDecorations(Object.getPrototypeOf(prototype) as Prototype, method);
  }
  return (
    (Reflect.getOwnMetadata(DECORATIONS, prototype[method]!) as Decoration[] | undefined) ?? []
  );
}
