import { setTimeout } from 'node:timers/promises';
import { Injectable } from '@nestjs/common';

export const MAX_TOKENS = 200;

const ANSWER = 'A sluice lets water through at the pace that the channel below it can take.';

/** A word is a token. */
export function tokensIn(text: unknown): string[] {
  return (typeof text === 'string' && text.match(/\S+/g)) || [];
}

/** Stands in for a language model: it repeats the prompt and adds a sentence, a word at a time. */
@Injectable()
export class Model {
  async *generate(prompt: unknown, signal: AbortSignal): AsyncGenerator<string> {
    for (const word of [prompt, ANSWER].flatMap(tokensIn).slice(0, MAX_TOKENS)) {
      await setTimeout(20);
      if (signal.aborted) return;
      yield `${word} `;
    }
  }
}
