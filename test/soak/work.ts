import { randomBytes } from 'node:crypto';
import { setTimeout as sleep } from 'node:timers/promises';
import { Cause } from 'casulo';
import { expect } from 'vitest';
import { Conversation } from './conversation.js';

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
  async question(turn) {
    const host = `h${randomBytes(4).toString('hex')}.test`;
    const refuse = async () => {
      for await (const { questions } of turn.watch()) if (questions.length > 0) return turn.answer(host, 'refuse');
    };
    const [result] = await Promise.all([turn.exec(`echo $KEY; curl -sS https://${host}`), refuse()]);
    expect(result).toMatchObject({ exitCode: 35, stdout: expect.stringMatching(/^casulo-stand-in-/) });
  },
  async memoryKill(turn) {
    expect((await turn.exec(`python3 -c "b'x' * (700 << 20)"`)).explanation.cause).toBe(Cause.OUT_OF_MEMORY);
  },
};

/** A turn, and whatever follows it. */
async function takeTurn(fleet, conversation, pick) {
  const turn = await conversation.begin();
  const { computerId } = turn;
  await conversation.write(turn);
  await pick(Object.values(JOBS))(turn);
  await conversation.end(turn);
  if (pick([true, false, false, false, false])) await conversation.saved(turn);
  if (pick([true, false, false, false, false])) await conversation.undoMistake();
  if (pick([true, false, false])) await fleet.api.computers.hibernateComputer({ computerId });
  if (pick([true, ...Array(14).fill(false)])) await conversation.archive(turn);
  await sleep(pick([0, 0, 1000]));
}

/** One conversation after another. One whose host is destroyed goes on until it has seen what it has left. */
export async function converse(fleet, pick, going, ledger) {
  while (going()) {
    const conversation = new Conversation(fleet, ledger);
    for (let left = pick([3, 10, 30]); (left > 0 && going()) || ledger.stranded.has(conversation); left--)
      await takeTurn(fleet, conversation, pick).catch((error) => conversation.excuse(error));
    // The rest are left to hibernate, stop, be archived and expire.
    if (pick([true, false])) await fleet.api.computers.discardComputer({ computerId: conversation.computerId });
  }
}
