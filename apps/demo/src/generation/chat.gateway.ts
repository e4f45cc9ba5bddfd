import {
  MessageBody,
  SubscribeMessage,
  WebSocketGateway,
  type OnGatewayInit,
} from '@nestjs/websockets';
import { CurrentLease, EnableRateLimiting, type Lease } from 'nestjs-sluice';
import type { Server } from 'socket.io';
import { Accounts } from '../auth/accounts.js';
import { Model } from './model.js';

/** Draws on the same budget as `GET /generate`. */
@WebSocketGateway()
export class ChatGateway implements OnGatewayInit {
  constructor(
    private readonly accounts: Accounts,
    private readonly model: Model,
  ) {}

  afterInit(server: Server): void {
    server.use((socket, next) => {
      const user = this.accounts.byToken(socket.handshake.auth.token);
      socket.data = { user };
      next(user ? undefined : new Error('Unauthorized'));
    });
  }

  @SubscribeMessage('ask')
  @EnableRateLimiting('generation')
  async ask(@MessageBody() prompt: unknown, @CurrentLease() lease: Lease): Promise<string> {
    const words: string[] = [];
    for await (const word of this.model.generate(prompt, lease.signal)) words.push(word);
    await lease.settle({ output: words.length });
    return words.join('');
  }
}
