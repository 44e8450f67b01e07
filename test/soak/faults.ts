// Only a host's destruction excuses a lost turn. Each of the others is over before the node timeout.
import { setTimeout as sleep } from 'node:timers/promises';
import { Admission, Recovery } from 'casulo';
import { until } from '../harness/wait.js';
import { Conversation } from './conversation.js';
import { freeze } from '../harness/programs.js';

/** The first host is never destroyed, nor its node agent restarted, so that its memory can be watched from start to end. */
export function faultsOf(fleet, ledger, pick, { restartsCoordinators, swapsRoles }) {
  const [, ...restartable] = fleet.hosts;
  const frozen = async ({ child }, ms) => {
    freeze(child);
    await sleep(ms);
    child.kill('SIGCONT');
  };
  const restart = async (coordinator) => {
    await coordinator.program.stop(pick(['SIGKILL', 'SIGTERM']));
    await fleet.startCoordinator(coordinator);
  };
  /** The store stays away until a saved conversation and a new one have each had turns without it. */
  const withoutStore = async (strike, mend) => {
    const [old, fresh] = [new Conversation(fleet, ledger), new Conversation(fleet, ledger)];
    await old.saved(await old.shortTurn());
    await strike();
    const turns = Promise.all([old, fresh].map((each) => each.shortTurn().then(() => each.shortTurn())));
    const [lastTurns] = await Promise.all([turns, sleep(pick([1000, 7000, 20_000]))]).finally(mend);
    await Promise.all([old, fresh].map((each, at) => each.saved(lastTurns[at])));
  };
  return {
    'cut the store off': () =>
      withoutStore(
        () => fleet.store.cut(),
        () => fleet.store.mend(),
      ),
    'restart the store': () =>
      withoutStore(
        () => fleet.store.kill(),
        () => fleet.store.restart(),
      ),
    ...(restartsCoordinators && {
      'restart the active coordinator': async () => restart(await fleet.active()),
    }),
    ...(swapsRoles && {
      'freeze the active coordinator': async () => frozen((await fleet.active()).program, pick([1000, 7000])),
      'restart PostgreSQL': () => fleet.postgres.restart(pick(['SIGINT', 'SIGQUIT'])),
    }),
    'restart a node agent': async (host = pick(restartable)) => {
      await host.agent.stop(pick(['SIGKILL', 'SIGTERM']));
      await fleet.startNode(host);
    },
    'freeze a node agent': () => frozen(pick(fleet.hosts).agent, pick([1000, 7000])),
    'cut a host off': async (host = pick(fleet.hosts)) => {
      await host.cut();
      await sleep(pick([1000, 7000]));
      await host.heal();
    },
    'restart NATS': async () => {
      await fleet.nats.stop('SIGTERM');
      await sleep(pick([0, 5000]));
      await fleet.startNats();
    },
    'restart an engine': async (host = pick(fleet.hosts)) => {
      await host.stopEngine();
      await host.startEngine();
    },
    'drain a host': async ({ id: nodeId } = pick(fleet.hosts)) => {
      await fleet.api.fleet.drainNode({ nodeId });
      await until('the drain', async () => (await fleet.node(nodeId)).admission === Admission.DRAINED, 180_000);
      await fleet.api.fleet.uncordonNode({ nodeId });
    },
  };
}

/** These can strike while a host is lost. A new coordinator would begin the wait for it again. */
export const DURING_A_LOSS = ['cut the store off', 'restart the store', 'restart NATS', 'restart an engine'];

/** Returns once an empty host has taken its place. Its `over` is the rest of the wait, until its node is removed. */
export async function destroyHost(fleet, ledger) {
  const [, ...others] = fleet.hosts;
  const nodes = await Promise.all(others.map(({ id }) => fleet.node(id)));
  const host = fleet.hostOf({ nodeId: nodes.toSorted((a, b) => b.busyComputers - a.busyComputers)[0].id });
  await fleet.replace(host);
  const remove = async () => {
    const open = async () => (await fleet.node(host.id)).recovery === Recovery.OPEN;
    await until('the restores', async () => (await open()) && ledger.stranded.size === 0, 300_000);
    await fleet.api.fleet.removeNode({ nodeId: host.id, discardComputers: true });
  };
  return { over: remove() };
}
