import { ConfigService } from '@nestjs/config';
import { NestFactory } from '@nestjs/core';
import { AppModule } from './app.module.js';
import { setUp } from './set-up.js';

const app = await NestFactory.create(AppModule);
setUp(app);
app.enableShutdownHooks();

const config = app.get(ConfigService);
await app.listen(config.get<string>('PORT', '3000'), config.get<string>('HOST', '127.0.0.1'));
console.log(`Swagger UI: ${await app.getUrl()}/docs`);
