import { setTimeout as sleep } from 'node:timers/promises';
import { Cause } from 'casulo';
import { expect, test } from 'vitest';
import { useCluster } from './harness/use-cluster.js';
import { refusal } from './harness/wait.js';

// One renewal each 500 ms. A touched computer wants one each 2 s, so four use them all, and there are eight.
// The node admits 1 × (4 s / 2 / 500 ms − 1) = 3 busy computers, which is three rounds' worth.
const IDLE_SECONDS = 4;
let cluster;
useCluster(
  { idleTimeout: `${IDLE_SECONDS}s`, renewalInterval: '500ms', nodes: [{ renewalCapacity: 1 }] },
  (started) => (cluster = started),
);

test('turns of five idle timeouts never hibernate while touched computers crowd the renewals', async () => {
  const { casulo } = cluster;
  const newComputer = () => casulo.turn(cluster.conversation(), (turn) => turn.computerId);
  const idle = [await newComputer(), await newComputer()];
  const touched = [];
  const touching = [];
  let over = false;
  while (touched.length < 8) {
    const computer = casulo.computer(await newComputer());
    touched.push(computer.computerId);
    touching.push(
      (async () => {
        while (!over) await Promise.all([computer.exec('true'), sleep(200)]);
      })(),
    );
  }

  try {
    const turns = await Promise.all([1, 2, 3].map(() => casulo.beginTurn(cluster.conversation())));
    const fourth = await refusal(casulo.beginTurn(cluster.conversation()));
    expect([fourth.reason, fourth.message]).toEqual(['NO_CAPACITY', expect.stringContaining('Renewal capacity')]);
    const back = await refusal(casulo.beginTurn({ conversationId: 'conversation-1' }));
    expect(back.reason).toBe('NO_CAPACITY');

    // One only thinks, so nothing but the client's own signals speaks for it.
    await Promise.all(turns.slice(1).map((turn) => turn.exec(`sleep ${5 * IDLE_SECONDS}`)));
    for (const turn of turns) {
      expect((await turn.end()).explanation.cause).toBe(Cause.COMPLETED);
      await cluster.turnEnded(turn);
      expect(cluster.eventsOf(turn.computerId, 'computer.hibernated')).toEqual([]);
    }
  } finally {
    over = true;
    await Promise.all(touching);
  }
  for (const id of idle) expect(cluster.eventsOf(id, 'computer.hibernated')).toHaveLength(1);
  // The capacity really was short.
  expect(touched.flatMap((id) => cluster.eventsOf(id, 'computer.hibernated')).length).toBeGreaterThan(0);
});
