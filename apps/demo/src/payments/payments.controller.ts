import { randomUUID } from 'node:crypto';
import { Controller, Post } from '@nestjs/common';
import { ApiBearerAuth } from '@nestjs/swagger';
import { EnableRateLimiting } from 'nestjs-sluice';

@ApiBearerAuth()
@Controller('payments')
export class PaymentsController {
  @Post()
  @EnableRateLimiting('payment')
  pay() {
    return { id: randomUUID(), status: 'accepted' };
  }
}
