import { Controller, Get } from '@nestjs/common';
import { ApiOkResponse, ApiProperty } from '@nestjs/swagger';
import { EnableRateLimiting } from 'nestjs-sluice';
import { Public } from '../auth/auth.guard.js';

class Product {
  @ApiProperty() name!: string;
  @ApiProperty() cents!: number;
}

@Public()
@Controller('products')
@EnableRateLimiting('catalogue')
export class CatalogueController {
  @Get()
  @ApiOkResponse({ type: [Product] })
  list(): Product[] {
    return [
      { name: 'Sluice gate', cents: 129_900 },
      { name: 'Leaky bucket', cents: 450 },
    ];
  }
}
