export type Method = (...args: unknown[]) => unknown;
export type Prototype = Record<string, Method>;

const forwarders = new WeakSet<Method>();

/**
 * Gives a class a method of its own in place of an inherited one. Nest keeps metadata on the
 * function, so without this all heirs of a handler would show the same limits.
 */
export function addForwarder(prototype: Prototype, name: string): Method {
  const inherited = prototype[name]!;
  const forwarder: Method = function (this: unknown, ...args) {
    return inherited.apply(this, args);
  };
  Object.defineProperty(forwarder, 'name', { value: inherited.name });
  // Metadata is looked up along the prototype chain, of functions too.
  Object.setPrototypeOf(forwarder, inherited);
  Object.defineProperty(prototype, name, { value: forwarder, writable: true, configurable: true });
  forwarders.add(forwarder);
  return forwarder;
}

/** The prototype on which a method was written. */
export function declarerOf(prototype: Prototype, name: string): Prototype {
  const isDeclared = Object.hasOwn(prototype, name) && !forwarders.has(prototype[name]!);
  return isDeclared ? prototype : declarerOf(Object.getPrototypeOf(prototype) as Prototype, name);
}
