import { ConfigService } from '@nestjs/config';
import { NestFactory } from '@nestjs/core';
import { AppModule } from './app.module.js';
import { DASHBOARD_PATH, dashboardSignIn } from './operations/dashboard.js';
import { setUp } from './set-up.js';

const app = await NestFactory.create(AppModule);
setUp(app);
app.enableShutdownHooks();

const config = app.get(ConfigService);
await app.listen(config.get<string>('PORT', '3000'), config.get<string>('HOST', '127.0.0.1'));
const url = await app.getUrl();
const { user, password } = dashboardSignIn(config);
const shown = config.get<string>('DASHBOARD_PASSWORD') ? 'from DASHBOARD_PASSWORD' : password;
console.log(`Swagger UI: ${url}/docs`);
console.log(`Dashboard: ${url}${DASHBOARD_PATH} (user: ${user}, password: ${shown})`);
