import { Module } from '@nestjs/common';
import { RateLimiterModule } from 'nestjs-sluice';
import { AuthModule } from '../auth/auth.module.js';
import { ChatGateway } from './chat.gateway.js';
import { GenerationController } from './generation.controller.js';
import { Model } from './model.js';
import { PlanPolicy } from './plan.policy.js';

@Module({
  imports: [AuthModule, RateLimiterModule.forFeature({ policies: { generation: PlanPolicy } })],
  controllers: [GenerationController],
  providers: [Model, ChatGateway],
})
export class GenerationModule {}
