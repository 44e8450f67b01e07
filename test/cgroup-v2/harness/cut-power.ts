// Writes files, and resets the machine the moment that the last is acknowledged. power-cut.ts looks after the next boot.
import { appendFileSync, closeSync, fsyncSync, openSync, writeFileSync } from 'node:fs';
import { ACKNOWLEDGED, contentsOf, CUT_DATA_DIR } from './cut.js';
import { Installation } from './installation.js';

const FILES = 20;
const up = new Installation({ dataDir: CUT_DATA_DIR });
await up.up();
const turn = await up.casulo.beginTurn('cut');
// Writes that nobody waits for keep the journals and the pool busy.
await turn.spawn('while :; do head -c 20M /dev/zero >churn; seq 200 | xargs touch; rm churn [0-9]*; done', {
  background: true,
});
// On another disk, so that flushing it flushes nothing of the computer's.
const list = openSync(ACKNOWLEDGED, 'w');
for (let number = 0; number < FILES; number++) {
  await turn.writeFile(`folder${number % 3}/file${number}`, contentsOf(number));
  appendFileSync(list, `${number}\n`);
  fsyncSync(list);
}
closeSync(list);
writeFileSync('/proc/sysrq-trigger', 'b');
