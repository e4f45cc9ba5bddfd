import { Injectable } from '@nestjs/common';

export interface User {
  id: string;
  tenant: string;
  plan: 'free' | 'pro';
}

/** Two fixed accounts. Their tokens are fixed too, so that the README's commands can be pasted. */
@Injectable()
export class Accounts {
  private readonly users: User[] = [
    { id: 'free', tenant: 'north', plan: 'free' },
    { id: 'pro', tenant: 'south', plan: 'pro' },
  ];

  signIn(account: unknown, password: unknown): string | undefined {
    const user = this.users.find(({ id }) => id === account);
    return user && password === 'demo' ? `${user.id}-token` : undefined;
  }

  byToken(token: unknown): User | undefined {
    return this.users.find(({ id }) => token === `${id}-token`);
  }
}
