import assert from 'node:assert/strict';
import { existsSync, readFileSync } from 'node:fs';
import { Cause, Start } from 'casulo';
import { ACKNOWLEDGED, contentsOf, CUT_DATA_DIR } from './harness/cut.js';
import { subject, until } from './harness/subject.js';

// Only in the boot that follows harness/cut-power.ts.
if (existsSync(ACKNOWLEDGED)) {
  subject('power cut', { dataDir: CUT_DATA_DIR }, (check) => {
    check('every WriteFile that was acknowledged reads back', async (up) => {
      const numbers = readFileSync(ACKNOWLEDGED, 'utf8').trim().split('\n').map(Number);
      assert.equal(numbers.length, 20);
      await until('the turn to end', async () => (await up.api.turns.listTurns({})).turns[0].explanation);
      await up.casulo.turn('cut', async (turn) => {
        assert.deepEqual([turn.start, turn.explanation.cause], [Start.RESTARTED, Cause.CRASHED]);
        for (const number of numbers)
          assert.equal(await turn.readFile(`folder${number % 3}/file${number}`, 'utf8'), contentsOf(number));
      });
    });
  });
}
