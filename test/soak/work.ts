import { randomBytes } from 'node:crypto';
import { setTimeout as sleep } from 'node:timers/promises';
import { Cause, Start } from 'casulo';
import { expect } from 'vitest';

/** What an agent may do in a turn. Each checks its own result. */
const JOBS = {
  async output(turn) {
    const { stdout } = await turn.exec('seq 200000');
    expect([stdout.length, stdout.slice(-7)]).toEqual([1_288_895, '200000\n']);
  },
  async slowOutput(turn) {
    expect((await turn.exec('for n in {1..8}; do echo -n $n; sleep 0.5; done')).stdout).toBe('12345678');
  },
  async file(turn) {
    const data = randomBytes(1 << 20);
    await turn.writeFile('data', data);
    expect((await turn.readFile('data')).equals(data)).toBe(true);
  },
  async approval(turn) {
    await turn.pause('approval');
    await sleep(1000);
    await turn.resume();
  },
  async driver(turn) {
    await turn.drive('for n in {1..6}; do echo $n; sleep 0.5; done');
    await turn.ended();
  },
  async memoryKill(turn) {
    expect((await turn.exec(`python3 -c "b'x' * (700 << 20)"`)).explanation.cause).toBe(Cause.OUT_OF_MEMORY);
  },
};

/** One conversation after another. Each counts its turns in a file, so a lost or repeated one shows. */
export async function converse(fleet, agentId, pick, going, turns) {
  while (going()) {
    const conversation = fleet.conversation(agentId);
    let computerId;
    for (let count = 1, last = pick([3, 10, 30]); count <= last && going(); count++) {
      const turn = await fleet.casulo.beginTurn(conversation);
      turns.push(turn.id);
      computerId = turn.computerId;
      expect(turn.start === Start.CLEAN).toBe(count === 1);
      expect((await turn.exec('echo >>turns; wc -l <turns')).stdout).toBe(`${count}\n`);
      await pick(Object.values(JOBS))(turn);
      expect((await turn.end()).explanation.cause).toBe(Cause.COMPLETED);
      // An undo of the last turn but one, or one that happened twice, would show in the count too.
      if (pick([true, false, false, false, false])) {
        const mistake = await fleet.casulo.turn(conversation, async (turn) => (await turn.exec('rm turns'), turn.id));
        turns.push(mistake);
        await fleet.casulo.undo(mistake);
      }
      if (pick([true, false, false])) await fleet.api.computers.hibernateComputer({ computerId });
      await sleep(pick([0, 0, 1000]));
    }
    // The rest are left to hibernate, stop and expire.
    if (pick([true, false])) await fleet.api.computers.discardComputer({ computerId });
  }
}
