/** A value, or a promise of one. It lets the in-memory path stay synchronous. */
export type MaybePromise<T> = T | PromiseLike<T>;

export function isPromise<T>(value: MaybePromise<T>): value is PromiseLike<T> {
  return typeof (value as PromiseLike<T> | undefined)?.then === 'function';
}

/** Like `then`, but calls `next` at once on a plain value. */
export function andThen<T, R>(
  value: MaybePromise<T>,
  next: (value: T) => MaybePromise<R>,
): MaybePromise<R> {
  return isPromise(value) ? value.then(next) : next(value);
}

/** Like `try` and `catch` around `await work()`, but synchronous if the work is. */
export function orElse<T>(
  work: () => MaybePromise<T>,
  recover: (error: unknown) => MaybePromise<T>,
): MaybePromise<T> {
  let result: MaybePromise<T>;
  try {
    result = work();
  } catch (error) {
    return recover(error);
  }
  // Outside the `try`, as `rejectWith` calls back at once: a `recover` that throws would else run twice.
  return isPromise(result) ? result.then(undefined, recover) : result;
}

/** Runs steps that `yield` where they would `await`: at once, for as long as they meet no promise. */
export function inSequence<T>(
  steps: Generator<unknown, T, unknown>,
  step = steps.next(),
): MaybePromise<T> {
  for (; !step.done; step = steps.next(step.value)) {
    if (isPromise(step.value)) {
      return Promise.resolve(step.value).then(
        (value) => inSequence(steps, steps.next(value)),
        (error) => inSequence(steps, steps.throw(error)),
      );
    }
  }
  return step.value;
}

/** Like a rejected promise, but far cheaper than that or than `throw`. It calls back at once. */
export function rejectWith(error: unknown): PromiseLike<never> {
  const rejected = {
    then: (_: unknown, recover?: ((error: unknown) => unknown) | null) =>
      recover ? recover(error) : rejected,
  };
  return rejected as PromiseLike<never>;
}
