import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { Start } from 'casulo';
import { expect, test } from 'vitest';
import { AWAIT_GATE } from './harness/cluster.js';
import { runCasulo, toFlags } from './harness/programs.js';
import { useCluster } from './harness/use-cluster.js';
import { readUntil, refusal, until } from './harness/wait.js';

let cluster, casulo, api;
useCluster({ historyRetention: '3s' }, (started) => ({ casulo, api } = cluster = started));

test('the metrics show the nearest busy deadline, and have all that the docs and the alerts name', async () => {
  const scrape = async () =>
    (
      await fetch(`http://${cluster.httpAddress}/metrics`, { headers: { authorization: `Bearer ${cluster.token}` } })
    ).text();
  const turn = await casulo.beginTurn(cluster.conversation());
  const busy = await scrape();
  const seconds = Number(
    new RegExp(`^casulo_node_busy_deadline_seconds{node="${turn.computer.nodeId}",.*} (.*)$`, 'm').exec(busy)[1],
  );
  expect([seconds > 500, seconds <= 600]).toEqual([true, true]);
  expect(busy).toContain('casulo_open_turns{state="busy"} 1\n');
  const namesIn = (text, pattern) => [...new Set(text.match(pattern))].sort();
  const served = namesIn(busy, /(?<=# TYPE )casulo_\w+/g);
  expect(namesIn(readFileSync('docs/operations.md', 'utf8'), /(?<=`)casulo_\w+/g)).toEqual(served);
  expect(served).toEqual(expect.arrayContaining(namesIn(readFileSync('docs/alerts.yml', 'utf8'), /casulo_\w+/g)));

  await turn.end();
  const idle = await scrape();
  expect(idle).not.toMatch(/^casulo_node_busy_deadline_seconds/m);
  expect(idle).toContain('casulo_events_total{type="turn.ended",cause="completed"} 1\n');
  expect(idle).toContain('casulo_calls_total{method="BeginTurn",reason="OK"} 1\n');
});

test('ended turns and erased computers go after the retention, and open ones stay', async () => {
  const waiting = await casulo.beginTurn(cluster.conversation());
  await waiting.pause('approval');
  const ended = await casulo.turn(cluster.conversation(), (turn) => turn);
  await api.computers.discardComputer({ computerId: ended.computerId });
  await until('the computer to go', () =>
    cluster.computer(ended.computerId).then(
      () => false,
      ({ reason }) => reason === 'COMPUTER_NOT_FOUND',
    ),
  );
  expect((await refusal(cluster.turn(ended.id))).reason).toBe('TURN_NOT_FOUND');
  await waiting.resume();
  await waiting.end();
});

test('a second coordinator on the same SQLite file is refused', async () => {
  const { dataDir, natsUrl } = cluster;
  const { code, stderr } = await runCasulo(['coordinator', ...toFlags({ dataDir, natsUrl, listen: '127.0.0.1:0' })]);
  expect([code, stderr]).toEqual([1, expect.stringContaining('Another Casulo is running')]);
});

test.each(['coordinator', 'node agent'])('a stopping %s first answers the calls under way', async (name) => {
  const turn = await casulo.beginTurn(cluster.conversation());
  const command = await turn.spawn(`head -c 1 >/dev/null; echo reading; ${AWAIT_GATE}; cat >/dev/null`, {
    stdin: true,
  });
  // Without an offset this call is never retried.
  const writing = api.processes.writeInput({
    computerId: turn.computerId,
    processId: command.id,
    data: Buffer.alloc(2 << 20),
  });
  await readUntil(command, 'reading');
  const daemon = name === 'coordinator' ? cluster.coordinator : cluster.nodes[0];
  const letRead = async () => {
    await daemon.says('stopping; computers run on');
    expect(await Promise.race([writing, 'under way'])).toBe('under way');
    await cluster.openGate(turn.computerId);
  };
  const [code] = await Promise.all([daemon.stop(), writing, letRead()]);
  expect(code).toBe(0);
  await (name === 'coordinator' ? cluster.startCoordinator() : cluster.startNode());
  await turn.end();
});

test('a backup of a running coordinator brings back its tokens, nodes and conversations in a new folder', async () => {
  const conversation = await cluster.conversationOf({ secretEnv: { KEY: 'secret' } });
  await casulo.turn(conversation, (turn) => turn.spawn('sleep 600', { background: true }));
  const file = join(cluster.folder, 'a backup');
  expect((await cluster.cli(['backup', file])).stdout).toContain(`Saved installation ${cluster.installationId}`);
  const later = await casulo.turn(cluster.conversation(), (turn) => turn.computerId);
  expect((await cluster.cli(['restore', file])).stderr).toContain('Another Casulo is running');
  await cluster.coordinator.stop('SIGKILL');

  expect(await cluster.restore(file)).toMatchObject({ code: 0 });
  await cluster.startCoordinator();
  await casulo.turn(conversation, async (turn) =>
    expect([turn.start, (await turn.exec('echo $KEY; pgrep -xc sleep')).stdout]).toEqual([
      Start.CONTINUED,
      'secret\n1\n',
    ]),
  );
  await cluster.coordinator.says(later);
  expect(await cluster.container(later)).toBeDefined();
});
