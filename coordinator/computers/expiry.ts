import { Cause } from '../../shared/api.js';
import { inBatches } from '../../shared/batches.js';
import type { Context } from '../context.js';
import { type AgentRef, isDormant, NOWHERE } from '../store/rows.js';
import type { Nodes } from '../nodes/nodes.js';
import type { Computer } from './computer.js';
import type { Writer } from './fleet.js';
import type { Directory } from './registry.js';
import type { Workers } from './workers.js';

const READ_AT_ONCE = 100;
const RETRY_MS = 1000;
/** An archived computer stays in memory this long after a call has looked it up, by when that call has its worker. */
const RECALLED_MS = 10_000;

/** Announces when an unused computer's files will be discarded. */
export function warn(registry: Directory, writer: Writer): Promise<void> {
  return writer.change((change) => {
    const { usedAt } = change.computer;
    const warned = {
      usedAt,
      keepMs: registry.keepMsOf(change.computer),
      expiresAt: registry.expiryOf(change.computer).at,
    };
    change.update({ warned });
    change.emit('computer.expiring');
  });
}

/** Lets archived computers leave memory, and brings each back in time to be warned of, and to expire. */
export class Sleepers {
  constructor(
    private readonly context: Context,
    private readonly nodes: Nodes,
    private readonly registry: Directory,
    private readonly workers: Workers,
  ) {}

  async tend(signal: AbortSignal): Promise<void> {
    const { registry } = this;
    const { clock } = this.context;
    const stale = (computer: Computer): boolean => clock.monotonic() - computer.recalledAt >= RECALLED_MS;
    const idle = [...registry.on(this.nodes.get(NOWHERE))].filter((each) => stale(each) && isRestful(each));
    await inBatches(idle, (computer) => this.forget(computer, () => stale(computer)));
    for (const agent of registry.dormant.takeDue(clock.now(), (each) => registry.keepMsOf(each))) {
      const nextAt = await this.look(agent).catch((error: unknown) => {
        this.context.log.warn({ ...agent, err: error }, "an agent's archived computers could not be checked");
        return clock.now() + RETRY_MS;
      });
      registry.dormant.lookAgainAt(agent, nextAt);
      if (signal.aborted) return;
    }
  }

  /** Returns when the next of the agent's is due. Those in memory are left to upkeep. */
  private async look(agent: AgentRef): Promise<number> {
    const { registry } = this;
    const { store, clock } = this.context;
    const rows = await store.dormant.nextDue(agent, registry.keepMsOf(agent), READ_AT_ONCE);
    const due = rows.filter((row) => !registry.find(row.id) && registry.expiryOf(row).next.at <= clock.now());
    await inBatches(due, ({ id }) => this.step(id));
    return Math.min(...rows.map((row) => registry.expiryOf(row).next.at));
  }

  private async step(id: string): Promise<void> {
    const { registry } = this;
    const computer = await registry.recall(id);
    if (!computer) return;
    const { lookups } = computer;
    await this.workers.run(computer, async (worker) => {
      const { step, at } = registry.expiryOf(computer.current).next;
      if (!isRestful(computer) || lookups > 1 || at > this.context.clock.now()) return;
      if (step === 'expire') await worker.discard(Cause.EXPIRED);
      else if (step === 'warn') await warn(registry, worker);
      else await worker.change((change) => change.update({ warned: undefined }));
    });
    // Otherwise a million that are due together would be in memory together.
    await this.forget(computer, () => computer.lookups === 1);
  }

  private forget(computer: Computer, unwanted: () => boolean): Promise<void> {
    return this.workers.run(computer, async (worker) => {
      if (computer.usedAt > computer.row.usedAt && isRestful(computer))
        await worker.change((change) => change.update({}));
      if (isRestful(computer) && unwanted()) this.registry.forget(computer);
    });
  }
}

function isRestful(computer: Computer): boolean {
  const { row, free, followed, forgotten, move, checkpoints } = computer;
  const unwanted = !!row.purpose && checkpoints.size === 0;
  return isDormant(row) && free && !(followed || forgotten || move || unwanted);
}
