import type { QuotaUse, Tenant as View } from '../../shared/api.js';
import { CasuloError, quoted } from '../../shared/errors.js';
import { formatMemory } from '../../shared/units.js';
import type { ErasureRow, TenantRow } from '../store/tenant-rows.js';
import { isAbove } from './rules.js';
import { type Owner, Targets } from './targets.js';

/**
 * A tenant's row, and how much of its quotas is in use. A caller checks a quota and adds to the use with no wait between
 * the two, which is why racing calls cannot pass one.
 */
export class Tenant {
  readonly use: Readonly<QuotaUse>;
  /** Those that are under way. Only `Erasures` changes this. */
  readonly erasures = new Targets<Pick<ErasureRow, 'id' | 'kind'>>();

  constructor(
    public row: Readonly<TenantRow>,
    storedBytes = 0,
  ) {
    this.use = { memoryBytes: 0, busyTurns: 0, storedBytes };
  }

  get view(): View {
    const { id, quotas, privateRanges, webhookRanges, createdAt } = this.row;
    const state = { use: { ...this.use }, createTime: new Date(createdAt), erasureId: this.erasures.get({})?.id ?? '' };
    return { id, quotas, privateRanges, webhookRanges, ...state };
  }

  get overMemory(): boolean {
    return this.use.memoryBytes > (this.row.quotas.memoryBytes || Infinity);
  }

  /** Returns the function that takes it off again. */
  add({ memoryBytes = 0, busyTurns = 0, storedBytes = 0 }: Partial<QuotaUse>): () => void {
    const count = (sign: number): void => {
      const use: QuotaUse = this.use;
      use.memoryBytes += sign * memoryBytes;
      use.busyTurns += sign * busyTurns;
      use.storedBytes += sign * storedBytes;
    };
    count(1);
    return () => count(-1);
  }

  requireMemory(moreBytes: number): void {
    const [quota, use] = [this.row.quotas.memoryBytes, this.use.memoryBytes];
    if (!quota || use + moreBytes <= quota) return;
    const needed = moreBytes > 0 ? `, and this needs ${formatMemory(moreBytes)} more` : '';
    throw this.refusal(
      `memory_bytes is ${formatMemory(quota)}. Its running computers have ${formatMemory(use)}${needed}.`,
      'Each counts at the size that it may grow to, until it hibernates. Hibernate one, or choose a smaller size.',
    );
  }

  requireBusyTurn(): void {
    const [quota, use] = [this.row.quotas.busyTurns, this.use.busyTurns];
    if (quota && use >= quota)
      throw this.refusal(`busy_turns is ${quota}, and it has ${use}.`, 'Try again when one has ended or waits.');
  }

  requireStorage(moreBytes: number): void {
    const [quota, use] = [this.row.quotas.storedBytes, this.use.storedBytes];
    if (!quota || (use < quota && use + moreBytes <= quota)) return;
    const needed = moreBytes > 0 ? `, and this needs ${formatMemory(moreBytes)} more` : '';
    throw this.refusal(
      `stored_bytes is ${formatMemory(quota)}. It stores ${formatMemory(use)}${needed}.`,
      'Discard a computer, delete a named checkpoint, or delete files outside a turn.',
    );
  }

  requireSize(size: string): void {
    const { maxSize } = this.row.quotas;
    if (isAbove(size, maxSize))
      throw this.refusal(
        `max_size is ${maxSize}, and this needs ${size}.`,
        'Give the agent or the computer a smaller size.',
      );
  }

  requireNotErasing(owner: Owner = {}): void {
    const { id, kind = '' } = this.erasures.over(owner) ?? {};
    const what = kind.replace('ERASURE_KIND_', '').toLowerCase();
    if (id)
      throw new CasuloError(
        'BEING_ERASED',
        `The ${what} is being erased. Its id is free again once the erasure ${id} is done.`,
      );
  }

  private refusal(what: string, advice: string): CasuloError {
    return new CasuloError('QUOTA_EXCEEDED', `The quota of the tenant ${quoted(this.row.id)} for ${what} ${advice}`);
  }
}
