import { hash } from 'node:crypto';
import { SCRIPT, STYLE } from '../bundle.js';
import type { Reply } from './exchange.js';

const hashOf = (code: string) => `'sha256-${hash('sha256', code, 'base64')}'`;

/** For every answer. Nothing is cached, framed, or run as another type. */
export const SAFE_HEADERS = {
  'Cache-Control': 'no-store',
  'Content-Security-Policy': "default-src 'none'; frame-ancestors 'none'",
  'Cross-Origin-Resource-Policy': 'same-origin',
  'Referrer-Policy': 'same-origin',
  'X-Content-Type-Options': 'nosniff',
};

/** One document with all that it needs, so that it works behind any proxy and prefix. */
export const PAGE: Reply = {
  status: 200,
  headers: {
    'Content-Type': 'text/html; charset=utf-8',
    'Content-Security-Policy': [
      "default-src 'none'",
      `script-src ${hashOf(SCRIPT)}`,
      `style-src ${hashOf(STYLE)}`,
      "connect-src 'self'",
      'img-src data:',
      "base-uri 'none'",
      "form-action 'none'",
      "frame-ancestors 'none'",
      "require-trusted-types-for 'script'",
    ].join('; '),
  },
  body: `<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta name="color-scheme" content="light dark">
<meta name="robots" content="noindex">
<link rel="icon" href="data:,">
<title>Rate limits</title>
<style>${STYLE}</style>
<body>
<noscript>The dashboard needs JavaScript.</noscript>
<div id="app"></div>
<script type="module">${SCRIPT}</script>
</html>
`,
};

/** Tells a person in a browser why they don't get the page. As plain text, it can carry no markup. */
export function notice(message: string, status: number, headers: Reply['headers']): Reply {
  return {
    status,
    headers: { 'Content-Type': 'text/plain; charset=utf-8', ...headers },
    body: `${message}\n`,
  };
}
