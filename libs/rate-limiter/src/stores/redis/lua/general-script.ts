import { operations } from './operations.js';
import { ALGORITHMS, anyClaim, opening } from './pieces.js';
import { saveAndReply } from './replies.js';

/** The script that can carry out any batch. */
export const GENERAL_SCRIPT = /* lua */ `${opening}${anyClaim(Object.values(ALGORITHMS))}${operations}
local at, last, operations = 4, #input, nil
while at < last do
  local name, count = input[at], input[at + 1]
  if name == 0 then
    acquireAlone(input[at + 2], termsOf[input[at + 3]], input[at + 4], input[at + 5], count)
    at = at + 6
  else
    operations = operations or makeOperations()
    operations[name](at + 2, count)
    at = at + 2 + count * 4
  end
end
packRecords()
${saveAndReply}`;
