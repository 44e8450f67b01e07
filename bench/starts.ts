// Starts and wakes, each beside Docker's. `rounds` is as for sideBySide.
import * as baseline from './baseline.js';
import { sideBySide, toFirstOutput } from './measure.js';

export async function newConversation(cluster, rounds, rest = () => {}) {
  const { casulo, api } = cluster;
  return sideBySide(
    rounds,
    async () => {
      let turn;
      const ms = await toFirstOutput(async (onStdout) => {
        turn = await casulo.beginTurn(cluster.conversation());
        await turn.exec('echo hi', { onStdout });
      });
      await api.computers.discardComputer({ computerId: turn.computerId });
      await rest();
      return ms;
    },
    async () => {
      let container;
      const ms = await toFirstOutput(async (onOutput) =>
        baseline.exec((container = await baseline.startContainer()), 'echo hi', onOutput),
      );
      await container.remove({ force: true });
      return ms;
    },
  );
}

export async function wakes(cluster, rounds) {
  const { casulo, api } = cluster;
  const conversation = cluster.conversation();
  const computerId = await casulo.turn(conversation, (turn) => turn.computerId);
  const container = await baseline.startContainer();
  return sideBySide(
    rounds,
    async () => {
      await api.computers.hibernateComputer({ computerId });
      return toFirstOutput((onStdout) => casulo.turn(conversation, (turn) => turn.exec('echo hi', { onStdout })));
    },
    async () => {
      await container.pause();
      return toFirstOutput(async (onOutput) => {
        await container.unpause();
        await baseline.exec(container, 'echo hi', onOutput);
      });
    },
  );
}
