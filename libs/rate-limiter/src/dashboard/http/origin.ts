import type { IncomingHttpHeaders } from 'node:http';

/**
 * Whether a browser makes the request for a page of another origin. It sends the operator's sign-in
 * along, and the app's own CORS settings may let that page read the answer.
 */
export function isFromElsewhere(headers: IncomingHttpHeaders): boolean {
  const { 'sec-fetch-site': site, origin, host = headers[':authority'] } = headers;
  if (site) return site !== 'same-origin' && site !== 'none';
  // Browsers leave that header out over plain HTTP. A script sends neither.
  return origin !== undefined && (!URL.canParse(origin) || new URL(origin).host !== host);
}

/** Whether a browser is opening the page, as from a link. */
export function isNavigation(headers: IncomingHttpHeaders): boolean {
  return headers['sec-fetch-mode'] === 'navigate' && headers['sec-fetch-dest'] === 'document';
}
