import fc from 'fast-check';
import { hashOf, KeyIndex } from './key-index.js';

it('numbers keys as a plain list would, through growth, removal and shrinking', () => {
  const steps = fc.array(fc.nat(300), { minLength: 200, maxLength: 600 });
  const check = (toggles) => {
    const index = new KeyIndex();
    const list = [];
    const toggle = (key) => {
      const number = list.indexOf(key) + 1;
      expect(index.find(key, hashOf(key))).toBe(number);
      if (number === 0) return expect(index.add(key, hashOf(key))).toBe(list.push(key));
      index.remove(number);
      list[number - 1] = list.at(-1);
      list.pop();
    };
    for (const n of toggles) toggle(n === 0 ? '' : String(n).repeat(1 + (n % 7)));
    for (const key of [...list]) toggle(key);
    expect(index.size).toBe(0);
  };
  fc.assert(fc.property(steps, check), { seed: 20261231, numRuns: 30 });
});
