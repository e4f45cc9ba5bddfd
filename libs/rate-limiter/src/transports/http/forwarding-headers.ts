import { expected } from '../../options/setting.js';
import type { Request } from '../transport.js';

export const FORWARDED_FOR = 'x-forwarded-for';

/** The addresses that a header names, as they were written, with the nearest proxy's word last. */
export function entriesOf({ headers }: Request, header: string): string[] {
  const value = headers[header]?.toString();
  if (!value) return [];
  if (header === 'forwarded') return readForwarded(value);
  const entries = value.includes(',') ? value.split(',').map((it) => it.trim()) : [value.trim()];
  // Other headers hold one address. Of several, only the last can't be the caller's own.
  return header === FORWARDED_FOR ? entries.filter(Boolean) : entries.slice(-1);
}

/** The `for` of each element of RFC 7239's header. */
function readForwarded(value: string): string[] {
  return splitOutsideQuotes(value, ',').map((element) => {
    const pair = splitOutsideQuotes(element, ';').find((each) => /^for=/i.test(each)) ?? '';
    // The port may be obfuscated, as in "192.0.2.1:_a7".
    return pair.slice('for='.length).replace(/^"|(:_[\w.-]+)?"$/g, '');
  });
}

/** Works from the end, so that a quote which the caller left open can't swallow what a proxy added. */
function splitOutsideQuotes(text: string, separator: string): string[] {
  const parts: string[] = [];
  let end = text.length;
  let isQuoted = false;
  for (let at = end - 1; at >= 0; at--) {
    if (text[at] === '"' && !(isQuoted && text[at - 1] === '\\')) isQuoted = !isQuoted;
    if (text[at] !== separator || isQuoted) continue;
    parts.push(text.slice(at + 1, end).trim());
    end = at;
  }
  parts.push(text.slice(0, end).trim());
  return parts.filter(Boolean).reverse();
}

/** Reads `clientIpHeader`. Blank text, as from a variable that is not set, names none. */
export function readHeaderName(value: unknown): string | undefined {
  if (typeof value === 'string' && /^\s*[\w!#$%&'*+.^`|~-]{0,100}\s*$/.test(value)) {
    return value.trim().toLowerCase() || undefined;
  }
  throw expected('the name of one header, such as "cf-connecting-ip"', value);
}
