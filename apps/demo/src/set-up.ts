import type { INestApplication } from '@nestjs/common';
import { DocumentBuilder, SwaggerModule } from '@nestjs/swagger';

export function setUp(app: INestApplication): void {
  app.enableCors({ exposedHeaders: ['RateLimit', 'RateLimit-Policy', 'Retry-After'] });

  const about = new DocumentBuilder()
    .setTitle('nestjs-sluice demo')
    .setDescription('Sign in as `free` or `pro`, with the password `demo`.')
    .addBearerAuth()
    .build();
  SwaggerModule.setup('docs', app, SwaggerModule.createDocument(app, about));
}
