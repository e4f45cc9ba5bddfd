import { readFileSync } from 'node:fs';
import ts from 'typescript';

/** The exports of a recipe as the manual has it. `names` has what it imports or declares. */
export function readRecipe(title, names) {
  const page = readFileSync(new URL('../../docs/recipes.md', import.meta.url), 'utf8');
  const [, source] = /^```ts\n(.*?)^```/ms.exec(page.split(`## ${title}\n`)[1]);
  const code = ts.transpile(source, {
    module: ts.ModuleKind.CommonJS,
    target: ts.ScriptTarget.ES2022,
    experimentalDecorators: true,
  });
  const scope = { ...names, exports: {}, require: () => names };
  new Function(...Object.keys(scope), code)(...Object.values(scope));
  return scope.exports;
}
