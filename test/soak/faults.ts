// Each is over before the node timeout, so none of them excuses a lost turn.
import { setTimeout as sleep } from 'node:timers/promises';
import { Admission } from 'casulo';
import { until } from '../harness/wait.js';

/** The first host's node agent is never restarted, so that its memory can be watched from start to end. */
export function faultsOf(fleet, pick, restartsCoordinators) {
  const [, ...restartable] = fleet.hosts;
  const frozen = async ({ child }, ms) => {
    child.kill('SIGSTOP');
    await sleep(ms);
    child.kill('SIGCONT');
  };
  const restart = async (coordinator) => {
    await coordinator.program.stop(pick(['SIGKILL', 'SIGTERM']));
    await fleet.startCoordinator(coordinator);
  };
  return {
    ...(restartsCoordinators && {
      'restart the active coordinator': async () => restart(await fleet.active()),
    }),
    'freeze the active coordinator': async () => frozen((await fleet.active()).program, pick([1000, 7000])),
    'restart PostgreSQL': () => fleet.postgres.restart(pick(['SIGINT', 'SIGQUIT'])),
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

/** Freezes the active coordinator until the standby has taken over. */
export async function handOver(fleet) {
  const { program } = await fleet.active();
  const standby = fleet.coordinators.find((each) => each.program !== program).program;
  const terms = () => standby.stderr.split('this coordinator is active').length;
  const before = terms();
  program.child.kill('SIGSTOP');
  await until('the standby to take over', () => terms() > before).finally(() => program.child.kill('SIGCONT'));
  await fleet.allReady();
}
