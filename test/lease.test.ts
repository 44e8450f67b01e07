// The pool's guard pauses the computers of a node whose agent cannot.
import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { AgentKind, ComputerState } from 'casulo';
import { expect, test } from 'vitest';
import { leaseFileOf, readLease } from '../node-agent/pool/lease.js';
import { systemClock } from '../shared/clock.js';
import { useCluster } from './harness/use-cluster.js';
import { until } from './harness/wait.js';
import { freeze } from './harness/programs.js';

const TICKS = 'echo $$ >/tmp/app; while :; do echo >>/tmp/ticks; sleep 0.02; done';

let cluster;
// Only a node with an object store has a lease. Nothing need be saved, so the store is killed.
useCluster({ store: true, nodeTimeout: '4s', restoreAfter: '12s' }, (started) => (cluster = started).store.kill());

const text = (path) => {
  try {
    return readFileSync(path, 'utf8');
  } catch {
    return '';
  }
};
const guardPid = () => Number(text(join(cluster.nodeDataDir(), 'pool/guard.pid')));
const leaseEnd = () => readLease(leaseFileOf(cluster.nodeDataDir()));

/** An App that ticks, seen from its host, so that looking needs no daemon. */
async function startApp() {
  const conversation = await cluster.conversationOf({ kind: AgentKind.APP, startCommand: TICKS });
  const id = await cluster.casulo.turn(conversation, (turn) => turn.computerId);
  const container = await cluster.container(id);
  const root = `/proc/${(await container.inspect()).State.Pid}/root`;
  const ticks = () => text(`${root}/tmp/ticks`).length;
  await until('the App to tick', ticks);
  const { Processes } = await container.top({ ps_args: '-o pid,args' });
  const pids = Processes.filter(([, args]) => args.includes('/tmp/ticks')).map(([pid]) => Number(pid));
  const inner = text(`${root}/tmp/app`);
  const pid = pids.find((each) => text(`/proc/${each}/status`).includes(`NSpid:\t${each}\t${inner}`));
  expect(pid).toBeDefined();
  const family = () => [pid, ...text(`/proc/${pid}/task/${pid}/children`).split(' ').filter(Boolean)];
  const paused = () => family().every((each) => /^State:\t[TZ]/m.test(text(`/proc/${each}/status`)));
  return {
    ...{ id, pid, container, ticks },
    held: () => text(join(cluster.nodeDataDir(), 'pool/held')).split(' ').includes(`${pid}`),
    /** Returns its ticks by then. */
    paused: () => until('the App to be paused', paused).then(ticks),
    /** The same process as before. */
    async goesOn() {
      const before = ticks();
      await cluster.casulo.turn(conversation, async (turn) => {
        expect([turn.computerId, await turn.readFile('/tmp/app', 'utf8')]).toEqual([id, inner]);
        await until('the App to tick again', () => ticks() > before);
      });
    },
  };
}

const hibernates = (app) =>
  until('hibernation', async () => (await cluster.computer(app.id)).state === ComputerState.HIBERNATED);

test('the App of a hung node agent is paused when the lease ends, and runs again only when it is woken', async () => {
  const app = await startApp();
  freeze(cluster.nodes[0].child);
  const ticks = await app.paused();
  expect(systemClock.monotonic()).toBeGreaterThan(leaseEnd());

  cluster.nodes[0].child.kill('SIGCONT');
  await hibernates(app);
  await until('the guard to let go', () => !app.held());
  expect([app.ticks(), (await app.container.inspect()).State.Paused]).toEqual([ticks, true]);
  await app.goesOn();

  freeze(cluster.nodes[0].child);
  await app.paused();
  process.kill(app.pid, 'SIGCONT');
  await app.paused();
  await app.container.remove({ force: true });
  cluster.nodes[0].child.kill('SIGCONT');
  await cluster.event('computer.stopped', app.id);
});

test('the App of a dead node agent stays paused while a new agent and a new guard take over', async () => {
  const app = await startApp();
  const firstGuard = guardPid();
  await cluster.nodes[0].stop('SIGKILL');
  const ticks = await app.paused();

  await cluster.startNode(0);
  await hibernates(app);
  await until('a new guard to let go', () => guardPid() !== firstGuard && !app.held());
  expect([app.ticks(), (await app.container.inspect()).State.Paused]).toEqual([ticks, true]);
  await app.goesOn();
  await cluster.api.computers.discardComputer({ computerId: app.id });
  await until('its container to go', async () => !(await cluster.container(app.id)));
});
