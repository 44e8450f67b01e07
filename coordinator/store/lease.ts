import type { Kysely } from 'kysely';
import type { Tables } from './schema.js';

/** The right to be the active coordinator, and the only way into the database while it lasts. */
export interface Lease {
  /** Destroying it gives the lease up. */
  db: Kysely<Tables>;
  /** Aborts once nothing more can be written. */
  lost: AbortSignal;
  /** The slow work of starting is over. From now on a silent database loses the lease about when a standby takes it. */
  tighten?(): void;
}

/** Tries once. Undefined while another coordinator is active. */
export type Campaign = () => Promise<Lease | undefined>;
