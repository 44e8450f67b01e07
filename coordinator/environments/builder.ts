import { Cause, ComputerState, type Exit, ProcessRole } from '../../shared/api.js';
import { toDuration } from '../../shared/clock.js';
import { CasuloError, hasReason } from '../../shared/errors.js';
import { LIMITS } from '../../shared/limits.js';
import type { Agents } from '../agents/agents.js';
import { termsFor } from '../agents/edit.js';
import type { Finder } from '../checkpoints/finder.js';
import type { Access } from '../computers/access.js';
import type { Computer } from '../computers/computer.js';
import { type Directory, discardedError } from '../computers/registry.js';
import type { Workers } from '../computers/workers.js';
import { explain } from '../explanations/explain.js';
import type { Nodes } from '../nodes/nodes.js';
import { type AgentRow, refOf } from '../store/rows.js';
import type { Tenants } from '../tenants/tenants.js';
import type { BuildLog } from './log.js';

/** Shares the script's first line, so that its line numbers stay true. The command is shown as written, with no secret. */
const STRICTLY = `set -eo pipefail; trap 'echo "setup: line $LINENO failed (last command: $BASH_COMMAND)" >&2' ERR; `;

export interface Parts {
  nodes: Nodes;
  tenants: Tenants;
  agents: Agents;
  registry: Directory;
  workers: Workers;
  access: Access;
  finder: Finder;
}

export interface Job {
  buildId: string;
  agent: AgentRow;
  /** Every name and value that the agent has had during the build. */
  secrets: [string, string][];
  log: BuildLog;
  /** Its script has already succeeded, on the computer that the build has. */
  scripted: boolean;
  onLog: () => void;
  /** Stores whether it has. */
  noteScripted: (scripted: boolean) => Promise<void>;
  signal: AbortSignal;
}

/**
 * Makes a hidden computer whose disk is the environment. It holds no lock while it waits. After a crash of either daemon
 * it is called again, and goes on from where that computer is, so the script still runs once.
 */
export async function build(parts: Parts, job: Job): Promise<void> {
  const { nodes, workers } = parts;
  const { agent } = job.agent;
  const earlier = await earlierComputer(parts, job.buildId);
  if (!earlier && job.scripted) await job.noteScripted(false);
  const computer = earlier ?? (await newComputer(parts, job));
  const release = computer.hold('calls');
  try {
    await workers.mover.finish(computer);
    if (agent.setup && !(earlier && job.scripted)) {
      await runScript(parts, computer, job);
      await job.noteScripted(true);
    }
    const request = {
      computerId: computer.row.id,
      secrets: await secretsOf(parts, job),
      terms: termsFor(computer.tenant.row, agent),
    };
    const { history } = await nodes.reach(computer.node);
    const { report } = await history
      .finish(request, { signal: job.signal, timeoutMs: Infinity })
      .catch((error: unknown) => {
        if (!hasReason(error, 'SETUP_FAILED')) throw error;
        const advice = agent.setup
          ? 'Have the script delete the file, or not write it.'
          : 'Take another checkpoint without it.';
        throw new CasuloError('SETUP_FAILED', `${error.message} ${advice}`);
      });
    if (report) await workers.receive(computer, report);
  } finally {
    release();
  }
}

async function earlierComputer({ registry, workers }: Parts, buildId: string): Promise<Computer | undefined> {
  const [computer] = registry.ofBuild(buildId);
  if (!computer || (computer.row.state !== ComputerState.STARTING && !computer.node.row.lost)) return computer;
  await workers.run(computer, (worker) => worker.discard(Cause.REQUESTED));
  return undefined;
}

async function newComputer({ workers, finder }: Parts, { agent, buildId, log }: Job): Promise<Computer> {
  const hidden = { purpose: 'environment', ...refOf(agent), buildId } as const;
  log.bytes = 0;
  if (agent.agent.setup) return workers.maker.createHidden(agent, hidden);
  return workers.maker.copyHidden(await finder.locate(agent.tenant, { name: agent.agent.checkpoint }), hidden);
}

async function runScript({ access }: Parts, computer: Computer, job: Job): Promise<void> {
  const { setup, env, secretEnv, locale } = job.agent.agent;
  const { log, signal } = job;
  const request = {
    ...{ computerId: computer.row.id, processId: 'setup', role: ProcessRole.FOREGROUND },
    command: `${STRICTLY}${setup.replace(/^\ufeff/, '').replaceAll('\r\n', '\n')}`,
    env: { ...env, ...secretEnv },
    timeout: toDuration(LIMITS.setup.minutes * 60_000),
  };
  let [offset, exit]: [number, Exit?] = [0];
  for await (const message of (await access.wake(computer)).processes.exec(request, { signal })) {
    const event = message.event?.event;
    if (event?.$case === 'exit') exit = event.value;
    if (event?.$case === 'skippedBytes') offset += event.value;
    if (event?.$case !== 'stdout' && event?.$case !== 'stderr') continue;
    log.add(
      event.$case,
      event.value,
      offset,
      job.secrets.map(([, value]) => value),
    );
    offset += event.value.length;
    job.onLog();
  }
  if (!exit?.explanation) throw new CasuloError('UNAVAILABLE', "The script's stream broke.");
  log.close();
  if (exit.code === 0) return;
  // As with its node, which is no fault of the script's.
  if (computer.discarded) throw discardedError(computer.row);
  const why =
    exit.explanation.cause === Cause.TIMED_OUT
      ? `It ran for more than ${LIMITS.setup.minutes} minutes.`
      : explain(locale, 'command', exit.explanation, exit.code).message;
  throw new CasuloError('SETUP_FAILED', `The setup script failed. ${why}${log.end && `\nIts log ends:\n${log.end}`}`);
}

/** A checkpoint may also hold the secrets of the agent that it was taken under. */
async function secretsOf(
  { agents, finder }: Parts,
  { agent: { tenant, agent }, secrets }: Job,
): Promise<Record<string, string>> {
  const other = agent.checkpoint ? agents.find(await finder.find(tenant, { name: agent.checkpoint })) : undefined;
  const latest = [agents.find({ tenant, agentId: agent.id }), other].flatMap((each) =>
    Object.entries(each?.secretEnv ?? {}),
  );
  const byName = new Map<string, string>();
  for (const [name, value] of [...secrets, ...latest])
    byName.set((byName.get(name) ?? value) === value ? name : `${name} (value ${byName.size + 1})`, value);
  return Object.fromEntries(byName);
}
