import { randomBytes } from 'node:crypto';
import { Semaphore } from 'async-mutex';
import { type Actor, type Erasure as View, ErasureKind, ErasureStep } from '../../shared/api.js';
import { toDate } from '../../shared/clock.js';
import { Condition } from '../../shared/condition.js';
import { CasuloError, messageOf, quoted } from '../../shared/errors.js';
import { LIMITS } from '../../shared/limits.js';
import type { Context } from '../context.js';
import { announce, type Subject } from '../events/envelope.js';
import { Locks } from '../locks.js';
import type { ErasureRow, Target } from '../store/tenant-rows.js';
import type { Tenants } from '../tenants/tenants.js';
import { type Parts, Steps } from './steps.js';

const TENANTS_AT_ONCE = 32;
const RETRY_MS = { first: 250, most: 5000, afterALongPass: 60_000 };
const { FILES, SAVED_DATA, ROWS, EVENTS, DONE } = ErasureStep;

/** `steppedAt`: when it reached its step, or this coordinator took it up. */
interface Pending {
  row: ErasureRow;
  problem: string;
  /** Ahead of the clock if that was set back since the erasure began. */
  steppedAt: number;
}

/** Carries erasures out, each tenant's in one loop. If the coordinator crashes, the next goes on from the same step. */
export class Erasures {
  private readonly pending = new Map<string, Pending>();
  private readonly loops = new Map<string, { begun: Condition; done: Promise<void> }>();
  private readonly changed = new Condition();
  private readonly locks = new Locks();
  private readonly slots = new Semaphore(TENANTS_AT_ONCE);
  private readonly stopping = new AbortController();
  private readonly steps: Steps;

  constructor(
    private readonly context: Context,
    private readonly tenants: Tenants,
    private readonly parts: Parts,
    rows: ErasureRow[],
  ) {
    this.steps = new Steps(context, parts);
    for (const row of rows) this.takeUp(row);
  }

  async stop(): Promise<void> {
    this.stopping.abort();
    await Promise.all(Array.from(this.loops.values(), ({ done }) => done));
  }

  /** Those that are not done. */
  all(): View[] {
    return Array.from(this.pending.values(), ({ row, problem }) => viewOf(row, problem));
  }

  /** `tenant` is unset for an admin. */
  async get(id: string, tenant: string | undefined): Promise<View> {
    const { row = await this.context.store.erasable.erasure(id), problem } = this.pending.get(id) ?? {};
    if (row && (!tenant || row.target.tenant === tenant)) return viewOf(row, problem);
    throw new CasuloError('ERASURE_NOT_FOUND', `There is no erasure ${quoted(id)}.`);
  }

  async *watch(id: string, tenant: string | undefined, signal: AbortSignal): AsyncGenerator<View> {
    while (!signal.aborted) {
      const view = await this.get(id, tenant);
      yield view;
      if (view.step === DONE) return;
      const differs = (now?: Pending): boolean => now?.row.step !== view.step || now.problem !== view.problem;
      await this.changed.until(() => differs(this.pending.get(id)), signal);
    }
  }

  begin(target: Target, actor: Actor): Promise<View> {
    return this.locks.exclusive(target.tenant, async () => {
      const tenant = this.tenants.get(target.tenant);
      const earlier = tenant.erasures.over(target);
      if (earlier) return this.get(earlier.id, undefined);
      if (tenant.erasures.size >= LIMITS.erasuresPerTenant && target.agentId)
        throw new CasuloError(
          'LIMIT_EXCEEDED',
          `The tenant has ${tenant.erasures.size} erasures under way. Wait for some.`,
        );
      await this.requireUnused(target);
      const kind = ErasureKind[target.conversationId ? 'CONVERSATION' : target.agentId ? 'AGENT' : 'TENANT'];
      const row = {
        id: `x${randomBytes(8).toString('hex')}`,
        kind,
        target,
        actor,
        step: FILES,
        beganAt: this.context.clock.now(),
      };
      await this.announce('erasure.began', row);
      tenant.erasures.set(target, row);
      this.takeUp(row);
      if (!target.agentId) await this.parts.tokens.delete((token) => token.tenant === target.tenant);
      return viewOf(row);
    });
  }

  /** An agent that stays may start its computers from one of its named checkpoints. */
  private async requireUnused(target: Target): Promise<void> {
    const { tenant, agentId, conversationId } = target;
    for await (const rows of agentId ? this.context.store.erasable.checkpoints(target) : [])
      for (const { name, gone } of rows)
        if (!gone) this.parts.named.requireUnused(tenant, name, conversationId ? undefined : agentId);
  }

  private takeUp(row: ErasureRow): void {
    const { tenant } = row.target;
    this.pending.set(row.id, { row, problem: '', steppedAt: Math.max(row.beganAt, this.context.clock.now()) });
    const begun = this.loops.get(tenant)?.begun ?? new Condition();
    begun.notify();
    if (!this.loops.has(tenant)) this.loops.set(tenant, { begun, done: this.loop(tenant, begun) });
  }

  private async loop(tenant: string, begun: Condition): Promise<void> {
    const { signal } = this.stopping;
    const own = (): Pending[] => [...this.pending.values()].filter(({ row }) => row.target.tenant === tenant);
    for (let waitMs = RETRY_MS.first; !signal.aborted; waitMs = Math.min(2 * waitMs, RETRY_MS.most)) {
      const [tried, beganAt] = [new Set<Pending>(), this.context.clock.monotonic()];
      await this.slots.runExclusive(() =>
        this.pass(
          tenant,
          own().filter((each) => tried.add(each)),
        ),
      );
      if (own().length === 0) break;
      // A large tenant's rows are not read all the time while it waits for a node.
      waitMs = Math.max(waitMs, Math.min(RETRY_MS.afterALongPass, 4 * (this.context.clock.monotonic() - beganAt)));
      if (await begun.untilAtMost(this.context.clock, waitMs, () => own().some((each) => !tried.has(each)), signal))
        waitMs = RETRY_MS.first;
    }
    this.loops.delete(tenant);
  }

  private async pass(tenant: string, all: Pending[]): Promise<void> {
    const { steps } = this;
    for (const each of all)
      await this.attempt([each], async () => {
        const { target } = each.row;
        if (each.row.step === FILES) await steps.files(target).then(() => this.advance(each, SAVED_DATA));
        if (each.row.step === SAVED_DATA) {
          each.steppedAt = await steps.followClock(each.steppedAt);
          await steps.savedData(target, each.steppedAt).then(() => this.advance(each, ROWS));
        }
        if (each.row.step === ROWS) await steps.rows(target).then(() => this.advance(each, EVENTS));
      });
    // A tenant goes only after the erasures within it.
    const ready = all.filter(({ row }) => row.step === EVENTS && (row.target.agentId || all.length === 1));
    if (ready.length > 0)
      await this.attempt(ready, async () => {
        await steps.events(
          tenant,
          ready.map(({ row }) => row.target),
          this.stopping.signal,
        );
        for (const each of ready) await this.finish(each);
      });
  }

  private async attempt(some: Pending[], work: () => Promise<void>): Promise<void> {
    if (this.stopping.signal.aborted) return;
    await work().catch((error: unknown) => {
      for (const each of some) each.problem = messageOf(error);
      this.changed.notify();
    });
  }

  private async advance(each: Pending, step: ErasureStep): Promise<void> {
    const row = { ...each.row, step };
    await this.context.store.commit({ erasure: row, events: [] });
    Object.assign(each, { row, problem: '', steppedAt: Math.max(each.steppedAt, this.context.clock.now()) });
    this.changed.notify();
  }

  private async finish({ row }: Pending): Promise<void> {
    const { store, clock } = this.context;
    const { target } = row;
    const whole = !target.agentId;
    if (whole) await store.erasable.forgetTenant(target.tenant);
    // One that was being made as the erasure began, or that a crash left, must not open a new tenant of the same id.
    if (whole) await this.parts.tokens.delete(({ tenant }) => tenant === target.tenant);
    const done = { ...row, target: { tenant: whole ? '' : target.tenant }, step: DONE, endedAt: clock.now() };
    await this.announce('erasure.finished', done, whole ? target.tenant : undefined);
    // Its own row had the names until now. If a backup is reading, the log is soon written over anyway.
    await store.erasable.scrub().catch(() => undefined);
    const tenant = this.tenants.get(target.tenant);
    tenant.erasures.delete(target);
    if (whole) this.tenants.forget(target.tenant);
    try {
      if (!whole) await this.parts.agents.ensureDefault(tenant);
    } finally {
      this.pending.delete(row.id);
      this.changed.notify();
    }
  }

  /** A tenant's own erasure is an event of the installation's, and does not name it. */
  private announce(type: 'erasure.began' | 'erasure.finished', row: ErasureRow, goneTenant?: string): Promise<void> {
    const tenant = row.kind === ErasureKind.TENANT ? '' : row.target.tenant;
    const subject: Subject = { id: row.id, tenant: tenant || undefined };
    const data = { erasure: { ...viewOf(row), tenant }, actor: row.actor, sequence: row.endedAt === undefined ? 1 : 2 };
    return announce(this.context, type, subject, data, {
      erasure: row,
      ...(goneTenant && { deleted: ['tenants', goneTenant] }),
    });
  }
}

function viewOf({ id, kind, step, target, beganAt, endedAt }: ErasureRow, problem = ''): View {
  return { id, kind, step, problem, tenant: target.tenant, beginTime: toDate(beganAt), endTime: toDate(endedAt) };
}
