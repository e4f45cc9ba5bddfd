/** What one of our decorators leaves on a class or a method. It is checked at start-up. */
export type Mark =
  | { kind: 'enable'; policy: unknown; options: unknown }
  | { kind: 'disable' }
  | { kind: 'lease'; policy: string | undefined };

const MARKS = 'nestjs-sluice:marks';

/** A method's marks go by its name: another decorator may yet replace the function. */
export function addMark(mark: Mark, target: object, method?: string | symbol): void {
  const marks = Reflect.getOwnMetadata(MARKS, target, method!) as Mark[] | undefined;
  // Decorators run from the bottom up.
  Reflect.defineMetadata(MARKS, [mark, ...(marks ?? [])], target, method!);
}

/** A class's own marks, or else those it inherits. */
export function classMarks(type: object): Mark[] {
  return (Reflect.getMetadata(MARKS, type) as Mark[] | undefined) ?? [];
}

export function methodMarks(declarer: object, method: string): Mark[] {
  return (Reflect.getOwnMetadata(MARKS, declarer, method) as Mark[] | undefined) ?? [];
}

export function isSwitch(mark: Mark): boolean {
  return mark.kind !== 'lease';
}
