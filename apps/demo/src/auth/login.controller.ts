import { Body, Controller, HttpCode, Post, UnauthorizedException } from '@nestjs/common';
import { ApiProperty } from '@nestjs/swagger';
import { EnableRateLimiting } from 'nestjs-sluice';
import { Accounts } from './accounts.js';
import { Public } from './auth.guard.js';

export class Credentials {
  @ApiProperty({ example: 'free' }) account!: string;
  @ApiProperty({ example: 'demo' }) password!: string;
}

@Public()
@Controller('login')
export class LoginController {
  constructor(private readonly accounts: Accounts) {}

  @Post()
  @HttpCode(200)
  @EnableRateLimiting(['login-address', 'login-account'])
  login(@Body() credentials?: Credentials) {
    const token = this.accounts.signIn(credentials?.account, credentials?.password);
    if (!token) throw new UnauthorizedException();
    return { token };
  }
}
