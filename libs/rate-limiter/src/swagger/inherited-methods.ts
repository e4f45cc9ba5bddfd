export type Method = (...args: unknown[]) => unknown;
export type Prototype = Record<string, Method>;

const forwarders = new WeakSet<Method>();

/**
 * Gives a class a method of its own that calls the inherited one. Swagger reads metadata from the
 * function, so without a forwarder all subclasses of a controller would show the same limits.
 */
export function addForwarder(prototype: Prototype, name: string): Method {
  const inherited = prototype[name]!;
  const forwarder: Method = function (this: unknown, ...args) {
    return inherited.apply(this, args);
  };
  Object.defineProperty(forwarder, 'name', { value: inherited.name });
  // Metadata is looked up along the prototype chain, so the forwarder keeps the route's path and guards.
  Object.setPrototypeOf(forwarder, inherited);
  Object.defineProperty(prototype, name, { value: forwarder, writable: true, configurable: true });
  forwarders.add(forwarder);
  return forwarder;
}

/** The prototype on which the user wrote a method. Forwarders don't count. */
export function declarerOf(prototype: Prototype, name: string): Prototype {
  const isDeclared = Object.hasOwn(prototype, name) && !forwarders.has(prototype[name]!);
  return isDeclared ? prototype : declarerOf(Object.getPrototypeOf(prototype) as Prototype, name);
}
