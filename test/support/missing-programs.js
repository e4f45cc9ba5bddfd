import { spawnSync } from 'node:child_process';
import { readFileSync } from 'node:fs';
import { join } from 'node:path';

/** Runs after the tests, so that the notice is not lost in their output. */
export default function reportMissingPrograms({ rootDir }) {
  const programs = JSON.parse(readFileSync(join(rootDir, 'test/support/programs.json'), 'utf8'));
  const notices = Object.entries(programs)
    .filter(([, { command }]) => spawnSync('which', [command]).status !== 0)
    .map(
      ([name, { tests }]) =>
        `${name} is missing, so every test of ${tests} was skipped. On Debian: apt-get install ${name}`,
    );
  if (notices.length === 0) return;
  if (process.env.CI) throw new Error(notices.join('\n'));
  console.warn(`\n${notices.join('\n')}\n`);
}
