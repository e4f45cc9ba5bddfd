import { setTimeout } from 'node:timers/promises';
import { Injectable } from '@nestjs/common';

export const MAX_TOKENS = 200;

const ANSWER = 'A sluice lets water through at the pace that the channel below it can take.';

/** Stands in for a language model: it says one sentence, a word at a time. A word is a token. */
@Injectable()
export class Model {
  async *generate(prompt: string, signal: AbortSignal): AsyncGenerator<string> {
    for (const word of `${prompt} ${ANSWER}`.trim().split(/\s+/, MAX_TOKENS)) {
      await setTimeout(20);
      if (signal.aborted) return;
      yield `${word} `;
    }
  }
}
