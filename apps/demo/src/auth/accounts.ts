import { Injectable } from '@nestjs/common';

export interface User {
  id: string;
  tenant: string;
  plan: 'free' | 'pro';
  subscribedAt: string;
}

/** Two fixed accounts. Their tokens are fixed too, so that the README's commands can be pasted. */
@Injectable()
export class Accounts {
  private readonly users: User[] = [
    {
      id: 'free',
      tenant: 'north',
      plan: 'free',
      subscribedAt: '2026-01-31',
    },
    {
      id: 'pro',
      tenant: 'south',
      plan: 'pro',
      subscribedAt: '2026-06-15',
    },
  ];

  signIn(account: unknown, password: unknown): string | undefined {
    const user = this.users.find(({ id }) => id === account);
    return user && password === 'demo' ? `${user.id}-token` : undefined;
  }

  byToken(token: unknown): User | undefined {
    return this.users.find(({ id }) => token === `${id}-token`);
  }
}
