/** What is needed of @nestjs/swagger. */
export interface Swagger {
  readonly ApiProperty: (options: object) => PropertyDecorator;
}

/** False in an app that doesn't have it. The `try` also tells bundlers that it is optional. */
export async function loadSwagger(): Promise<Swagger | false> {
  try {
    // Not the module itself, which the libraries that scan all providers can't read.
    const { ApiProperty } = await import('@nestjs/swagger');
    return { ApiProperty };
  } catch {
    return false;
  }
}
