// With no timings from an earlier run, as in CI, jest starts the largest files first. Our longest suites are
// small files, so they would start last, and the run would end with a minute on one core.
import Sequencer from '@jest/test-sequencer';

const LONG =
  /\/(installed|simulation|faults|older-nest|kafka|lost-data|dropping-clients)\.spec\.ts$/;

export default class LongestFirst extends Sequencer {
  sort(tests) {
    return super.sort(tests).toSorted((one, other) => LONG.test(other.path) - LONG.test(one.path));
  }
}
