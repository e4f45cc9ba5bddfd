import { declarerOf, type Prototype } from '../../swagger/inherited-methods.js';

/** What one of our decorators leaves on a class or a method. It is checked at start-up. */
export type Decoration =
  | { kind: 'enable'; policy: unknown; options: unknown }
  | { kind: 'disable' }
  | { kind: 'lease'; policy: string | undefined };

const DECORATIONS = 'nestjs-sluice:marks';

/** A method's decorations go by its name: another decorator may yet replace the function. */
export function addDecoration(
  decoration: Decoration,
  target: object,
  method?: string | symbol,
): void {
  const decorations = Reflect.getOwnMetadata(DECORATIONS, target, method!) as
    Decoration[] | undefined;
  // Decorators run from the bottom up.
  const all = [decoration, ...(decorations ?? [])];
  Reflect.defineMetadata(DECORATIONS, all, target, method!);
  // A mixin copies the function alone.
  const declared: unknown = method && Object.getOwnPropertyDescriptor(target, method)?.value;
  if (typeof declared === 'function') Reflect.defineMetadata(DECORATIONS, all, declared);
}

/** A class's own decorations, or else those it inherits. */
export function classDecorations(type: object): Decoration[] {
  return (Reflect.getMetadata(DECORATIONS, type) as Decoration[] | undefined) ?? [];
}

/** The nearest decorations, from the class up to the one that wrote the method. An override starts afresh. */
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

export function isSwitch(decoration: Decoration): boolean {
  return decoration.kind !== 'lease';
}
