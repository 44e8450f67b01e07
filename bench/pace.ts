// At an agent's pace: daemons that have just started, with a rest between calls, so that little of their code is compiled.
import * as baseline from './baseline.js';
import { row, sideBySide, timed } from './measure.js';
import { newConversation, wakes } from './starts.js';

const ROUNDS = { rounds: 9, warmUp: 1, restMs: 1000 };

export async function agentsPace(cluster) {
  const starts = await newConversation(cluster, ROUNDS);
  const [turn, container] = [await cluster.casulo.beginTurn(cluster.conversation()), await baseline.startContainer()];
  const trips = await sideBySide(
    ROUNDS,
    () => timed(() => turn.exec('true')),
    () => timed(() => baseline.exec(container, 'true')),
  );
  return [
    row("At an agent's pace: new conversation to first output", starts),
    row("At an agent's pace: a command's round trip", trips),
    row("At an agent's pace: hibernated to first output", await wakes(cluster, ROUNDS)),
  ];
}
agentsPace.settings = { nodes: [{ warm: 2 }] };
