/**
 * Whether the app has @nestjs/swagger, found without loading Swagger's code, which takes about 50 ms.
 *
 * Whether the app also uses Swagger can't be known in time: `createDocument` is a static call that
 * comes after the routes are planned, and the app may import the package only then. So each app that
 * has the package gets our metadata, which costs little until a document is made.
 *
 * The `try` also tells bundlers that the package is optional. They take in only its package.json.
 */
export async function isSwaggerInstalled(): Promise<boolean> {
  try {
    await import('@nestjs/swagger/package.json', { with: { type: 'json' } });
    return true;
  } catch (error) {
    // A loader that can't import JSON must not cost an app its 429s.
    return !String((error as { code?: unknown }).code).endsWith('MODULE_NOT_FOUND');
  }
}
