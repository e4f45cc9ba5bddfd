import { setTimeout } from 'node:timers/promises';
import { Controller, Get, Header } from '@nestjs/common';
import { ConfigService } from '@nestjs/config';
import { ApiBearerAuth } from '@nestjs/swagger';
import { EnableRateLimiting } from 'nestjs-sluice';
import type { User } from '../auth/accounts.js';
import { CurrentUser } from '../auth/auth.guard.js';

@ApiBearerAuth()
@Controller('reports')
export class ReportsController {
  constructor(private readonly config: ConfigService) {}

  @Get('sales')
  @Header('Content-Type', 'text/csv')
  @EnableRateLimiting(['tenant-exports', 'all-exports'])
  async sales(@CurrentUser() user: User) {
    await setTimeout(Number(this.config.get('REPORT_MS', 2000)));
    return `tenant,orders\n${user.tenant},128\n`;
  }

  @Get('chart')
  @Header('Content-Type', 'text/plain')
  @EnableRateLimiting('charts')
  async chart(@CurrentUser() user: User) {
    await setTimeout(Number(this.config.get('REPORT_MS', 2000)));
    return `A chart for ${user.id}\n`;
  }
}
