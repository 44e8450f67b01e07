import { DEFAULT_TENANT } from './tenants.js';

export const EVENT_STREAM = 'CASULO';
/** Followed by `.<type>.<id of its subject>`, for the tenant "default" and for the installation itself. */
export const EVENT_SUBJECT = 'casulo.events';
/** Followed by `.<tenant>.<type>.<id of its subject>`, for every other tenant. */
export const TENANTS_SUBJECT = 'casulo.tenants';

/** What the subjects of a tenant's events begin with. With none, those of the installation's own. */
export function subjectOf(tenant: string | undefined): string {
  return !tenant || tenant === DEFAULT_TENANT ? EVENT_SUBJECT : `${TENANTS_SUBJECT}.${tenant}`;
}

export const EVENT_TYPES = [
  'computer.created',
  'computer.woke',
  'computer.hibernated',
  'computer.stopped',
  'computer.resized',
  'computer.moved',
  'computer.restored',
  'computer.history_dropped',
  'computer.saved',
  'computer.archived',
  'computer.retrieving',
  'computer.retrieved',
  'computer.recovered',
  'computer.expiring',
  'computer.discarded',
  'turn.began',
  'turn.paused',
  'turn.resumed',
  'turn.asked',
  'turn.answered',
  'turn.ended',
  'memory.warning',
  'memory.exhausted',
  'disk.exhausted',
  'screen.started',
  'screen.stopped',
  'checkpoint.created',
  'checkpoint.deleted',
  'environment.building',
  'environment.ready',
  'environment.failed',
  'node.joined',
  'node.lost',
  'node.returned',
  'node.cordoned',
  'node.uncordoned',
  'node.draining',
  'node.recovery_allowed',
  'node.drained',
  'node.revoked',
  'node.removed',
  'store.failing',
  'store.working',
  'tenant.created',
  'tenant.changed',
  'agent.created',
  'agent.changed',
  'agent.deleted',
  'token.created',
  'token.revoked',
  'link.created',
  'link.revoked',
  'console.accessed',
  'webhook.created',
  'webhook.changed',
  'webhook.deleted',
  'erasure.began',
  'erasure.finished',
  'key.rotated',
] as const;

export type EventType = (typeof EVENT_TYPES)[number];

/** `wanted` has types and patterns such as "turn.*". If it is empty, all are. */
export function isWanted(type: string, wanted: readonly string[]): boolean {
  return wanted.length === 0 || wanted.includes(type) || wanted.includes(type.replace(/\..*/, '.*'));
}

/** A CloudEvents 1.0 object, as it travels. `data` is an EventData in proto3 JSON. */
export interface CloudEvent {
  specversion: '1.0';
  id: string;
  source: string;
  type: `casulo.${EventType}`;
  subject: string;
  /** Unset for the installation's own. */
  tenant?: string;
  time: string;
  datacontenttype: 'application/json';
  data: unknown;
}

export const typeOf = ({ type }: CloudEvent): EventType => type.slice('casulo.'.length) as EventType;

const AUDITED = ['tenant', 'agent', 'token', 'node', 'link', 'console', 'webhook', 'erasure', 'key'];
const BY_ITSELF: EventType[] = ['node.lost', 'node.returned', 'node.drained'];

/** The events of the audit trail. */
export const AUDIT_TYPES = EVENT_TYPES.filter(
  (type) => AUDITED.some((family) => type.startsWith(`${family}.`)) && !BY_ITSELF.includes(type),
);
