import { fork, type ChildProcess } from 'node:child_process';
import { kill, own } from './processes.js';

type Methods = Record<string, (...args: never[]) => unknown>;
type Result<Method extends Methods[string]> = Awaited<ReturnType<Method>>;
type Message = { result?: unknown } | { notice: unknown };

/** A module run in a process of its own, with its own heap and JIT state. One call at a time. */
export class Child<Api extends Methods, Notice = never> {
  onNotice?: (notice: Notice) => void;
  private readonly process: ChildProcess;
  private readonly death: Promise<never>;
  private answer?: (result: unknown) => void;
  private readonly ready = this.nextAnswer();

  constructor(module: string, nodeFlags: string[] = []) {
    const file = new URL(`../${module}.js`, import.meta.url);
    this.process = own(
      fork(file, { execArgv: ['--expose-gc', ...nodeFlags], serialization: 'advanced' }),
    );
    this.process.on('message', (message: Message) =>
      'notice' in message
        ? this.onNotice?.(message.notice as Notice)
        : this.answer?.(message.result),
    );
    this.death = new Promise((_, reject) => {
      this.process.on('error', reject);
      this.process.on('exit', (code, signal) =>
        reject(new Error(`${module} ended with ${code ?? signal}`)),
      );
    });
    this.death.catch(() => {});
  }

  async call<Name extends keyof Api>(
    name: Name,
    ...args: Parameters<Api[Name]>
  ): Promise<Result<Api[Name]>> {
    await Promise.race([this.ready, this.death]);
    this.process.send({ name, args });
    return (await Promise.race([this.nextAnswer(), this.death])) as Result<Api[Name]>;
  }

  /** Makes one call, then ends the process. */
  callOnce<Name extends keyof Api>(name: Name, ...args: Parameters<Api[Name]>) {
    return this.call(name, ...args).finally(() => this.stop());
  }

  stop(): Promise<void> {
    return kill(this.process);
  }

  private nextAnswer(): Promise<unknown> {
    return new Promise((resolve) => (this.answer = resolve));
  }
}

/** The child's side. A method that throws ends the process, which fails the parent's call. */
export function serve(api: Methods): void {
  process.on('disconnect', () => process.exit());
  process.on('message', ({ name, args }: { name: string; args: never[] }) => {
    void Promise.resolve(api[name]!(...args)).then((result) => process.send!({ result }));
  });
  process.send!({ result: 'ready' });
}

export function notify<Notice>(notice: Notice): void {
  process.send!({ notice });
}
