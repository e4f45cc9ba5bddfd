import { execFile, fork } from 'node:child_process';
import { once } from 'node:events';
import { cpSync, mkdtempSync, rmSync, symlinkSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { fileURLToPath } from 'node:url';
import { promisify } from 'node:util';
import ts from 'typescript';
import { afterTest } from './redis.js';

const root = fileURLToPath(new URL('../..', import.meta.url));

let folder;

/**
 * Builds a copy of the package for workers to import by name, and gives its folder. The
 * repository's own `dist` could be stale, or be replaced by a build while they load it.
 */
export async function buildPackage() {
  folder = mkdtempSync(join(tmpdir(), 'sluice-package-'));
  cpSync(join(root, 'package.json'), join(folder, 'package.json'));
  cpSync(join(root, 'test/support/workers'), folder, { recursive: true });
  symlinkSync(join(root, 'node_modules'), join(folder, 'node_modules'));
  await promisify(execFile)(process.execPath, ['scripts/bundle.js', join(folder, 'dist')], {
    cwd: root,
  });
  return folder;
}

/** Adds a TypeScript module for workers to run or import. */
export function addModule(name, source) {
  const compilerOptions = { module: 'esnext', target: 'es2022', experimentalDecorators: true };
  writeFileSync(join(folder, name), ts.transpileModule(source, { compilerOptions }).outputText);
}

export function removePackage() {
  rmSync(folder, { recursive: true });
}

/** Starts one of `workers/`, and waits until its app has started. */
export async function startWorker(setup, env, file = 'app.js') {
  const child = fork(join(folder, file), [JSON.stringify(setup)], {
    execArgv: [],
    env: { ...process.env, ...env },
  });
  const exit = once(child, 'exit').then(([code]) => code);
  const kill = () => (child.kill('SIGKILL'), exit);
  afterTest(kill);
  const answer = () =>
    Promise.race([
      once(child, 'message').then(([{ result }]) => result),
      exit.then((code) => Promise.reject(new Error(`The worker exited with ${code}`))),
    ]);
  const ask = (...command) => (child.send(command), answer());
  await answer();
  return {
    ask,
    kill,
    /** Closes the app, and gives the exit code once nothing keeps the process alive. */
    async close() {
      await ask('close');
      child.disconnect();
      return exit;
    },
  };
}
