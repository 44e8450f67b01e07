import type { EventServiceDefinition } from '../../shared/api.js';
import { CasuloError } from '../../shared/errors.js';
import { eventDataFromJson, tenantOf } from '../../shared/event-json.js';
import { type CloudEvent, isWanted, typeOf } from '../../shared/events.js';
import { LIMITS } from '../../shared/limits.js';
import { checkEventTypes, checkTime, invalid } from '../checks.js';
import type { Core } from '../core.js';
import { formatCursor, parseCursor } from '../events/cursor.js';
import { readOwn } from '../events/envelope.js';
import type { EventStream } from '../events/stream.js';
import { requireAdmin, type Served } from './gate.js';

/** Events that are left out move the cursor too, which is sent after this many. */
const SKIPPED_PER_CURSOR = 1000;

export function requireStream<Part>(part: Part | undefined): Part {
  if (part) return part;
  throw new CasuloError(
    'NO_EVENT_STREAM',
    'The coordinator has no NATS server to keep events in. Start it with --nats-url.',
  );
}

export function eventService({ context }: Core, stream: EventStream | undefined): Served<EventServiceDefinition> {
  const openByTenant = new Map<string, number>();

  return {
    async *watchEvents({ cursor: given, sinceTime, types, allTenants, untilNow }, signal, caller) {
      const { tenant, admin } = caller;
      if (allTenants) requireAdmin(caller, 'all_tenants');
      checkEventTypes(types);
      checkTime('since_time', sinceTime);
      if (given && sinceTime) throw invalid('Give cursor or since_time, not both.');
      const reading = {
        tenant: allTenants ? undefined : tenant,
        from: given ? parseCursor(given) : sinceTime,
        untilNow,
      };
      const isShown = (event: CloudEvent): boolean => {
        const owner = tenantOf(event);
        return (owner ? allTenants || owner === tenant : admin) && isWanted(typeOf(event), types);
      };
      const open = openByTenant.get(tenant) ?? 0;
      if (open >= LIMITS.eventStreamsPerTenant)
        throw new CasuloError('LIMIT_EXCEEDED', `The tenant has ${open} streams of events open. Close some.`);
      openByTenant.set(tenant, open + 1);
      try {
        let [skipped, cursor] = [0, ''];
        for await (const { cursor: place, body } of requireStream(stream).read(reading, signal)) {
          const event = body === undefined ? undefined : readOwn(context.store.installationId, body);
          const shown = event && isShown(event);
          cursor = formatCursor(place);
          if (body !== undefined && !shown && ++skipped < SKIPPED_PER_CURSOR) continue;
          skipped = 0;
          if (!shown) yield { cursor };
          else {
            const { id, subject, source, time, data } = event;
            const told = { id, subject, source, type: typeOf(event), tenant: tenantOf(event), time: new Date(time) };
            yield { cursor, event: { ...told, data: eventDataFromJson(data) } };
          }
        }
        if (skipped > 0) yield { cursor };
      } finally {
        const left = (openByTenant.get(tenant) ?? 0) - 1;
        if (left > 0) openByTenant.set(tenant, left);
        else openByTenant.delete(tenant);
      }
    },
  };
}
