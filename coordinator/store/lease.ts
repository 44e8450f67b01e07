import type { Kysely } from 'kysely';
import type { Tables } from './tables.js';

/** The right to be the active coordinator, and the only way to write to the database while it lasts. */
export interface Lease {
  /** Destroying it gives the lease up. */
  db: Kysely<Tables>;
  /** For lists and searches, so that they hold up no write. It cannot write, and closes with `db`. Unset: `db` serves. */
  reader?: Kysely<Tables>;
  /** Aborts once nothing more can be written. */
  lost: AbortSignal;
  /** Call once start-up is over. From then on, a silent database ends the lease about when a standby takes over. */
  startWatchdog?(): void;
}

/** Tries once. Undefined while another coordinator is active. */
export type Campaign = () => Promise<Lease | undefined>;
