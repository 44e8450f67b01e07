export const EVENT_STREAM = 'CASULO';
/** Followed by `.<type>.<id of its subject>`. */
export const EVENT_SUBJECT = 'casulo.events';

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
  'node.drained',
  'node.revoked',
  'node.removed',
  'store.failing',
  'store.working',
] as const;

export type EventType = (typeof EVENT_TYPES)[number];

/** A CloudEvents 1.0 object, as it travels. `data` is an EventData in proto3 JSON. */
export interface CloudEvent {
  specversion: '1.0';
  id: string;
  source: string;
  type: `casulo.${EventType}`;
  subject: string;
  time: string;
  datacontenttype: 'application/json';
  data: unknown;
}
