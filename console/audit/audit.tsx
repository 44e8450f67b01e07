import type { VNode } from 'preact';
import type { Event } from '../../shared/api.js';
import { AUDIT_TYPES } from '../../shared/events.js';
import { changeQuery, pageToken, query } from '../address.js';
import { api } from '../api.js';
import { Filter, Pager } from '../controls.js';
import { useLive } from '../live.js';
import { Actor, Empty, Loaded, Table, When } from '../parts.js';
import { askedPeriod, type Period, PeriodPicker } from '../period.js';
import { About } from './about.js';

const PAGE_SIZE = 100;
/** Every kind but the console's accesses, which are the most by far. */
const CHANGES = 'changes';
const KINDS = [...new Set(AUDIT_TYPES.map((type) => type.replace(/\..*/, '')))];

interface Asked extends Period {
  types: string[];
  allTenants: boolean;
  /** The page ends before the event with this id. */
  endId: string;
}

interface Trail {
  /** The latest, oldest first. One more than a page says that there are older ones. */
  events: Event[];
  cursor: string;
  /** No later event belongs on the page. */
  complete: boolean;
}

/** Events can only be read forwards, so this reads up to the page's end and keeps the last of them. */
async function readOn(asked: Asked, before: Trail | undefined, signal: AbortSignal): Promise<Trail> {
  if (before?.complete) return before;
  const { beginTime, endTime, types, allTenants, endId } = asked;
  const trail = { events: [...(before?.events ?? [])], cursor: before?.cursor ?? '', complete: false };
  const start = trail.cursor ? { cursor: trail.cursor } : { sinceTime: beginTime };
  const stream = api.events.watchEvents({ ...start, types, allTenants, untilNow: true }, { signal });
  for await (const { event, cursor } of stream) {
    trail.cursor = cursor;
    if (!event) continue;
    if (event.id === endId || (event.time && event.time >= endTime)) return { ...trail, complete: true };
    if (trail.events.push(event) > PAGE_SIZE + 1) trail.events.shift();
  }
  return trail;
}

function Events({ asked }: { asked: Asked }): VNode {
  const live = useLive<Trail>((before, signal) => readOn(asked, before, signal), []);
  return (
    <Loaded live={live}>
      {({ events }) => (
        <>
          {events.length === 0 ? (
            <Empty>NATS has no such events from this period.</Empty>
          ) : (
            <Table head={['When', ...(asked.allTenants ? ['Tenant'] : []), 'Event', 'About', 'Token']}>
              {events
                .slice(-PAGE_SIZE)
                .toReversed()
                .map((event) => (
                  <tr key={event.id}>
                    <td>
                      <When time={event.time} />
                    </td>
                    {asked.allTenants && <td class="name">{event.tenant}</td>}
                    <td>{event.type}</td>
                    <td class="wraps">
                      <About event={event} />
                    </td>
                    <td class="name">{event.data?.actor && <Actor actor={event.data.actor} />}</td>
                  </tr>
                ))}
            </Table>
          )}
          <Pager next={events.at(-PAGE_SIZE - 1) ? (events.at(-PAGE_SIZE) as Event).id : ''} />
        </>
      )}
    </Loaded>
  );
}

export function Audit({ admin }: { admin: boolean }): VNode {
  const period = askedPeriod('Last 7 days');
  const kinds = KINDS.filter((each) => admin || !['node', 'key'].includes(each));
  const kind = [CHANGES, ...kinds].find((each) => each === query().get('kind')) ?? '';
  const types = AUDIT_TYPES.filter((type) => (kind === CHANGES ? type !== 'console.accessed' : type.startsWith(kind)));
  const asked = { ...period, types, allTenants: admin && query().has('all-tenants'), endId: pageToken() };
  return (
    <>
      <div class="title">
        <h1>Audit</h1>
        {admin && <Filter name="all-tenants" label="Every tenant" />}
        <select
          aria-label="Kind of event"
          value={kind}
          onChange={({ currentTarget }) => changeQuery('kind', currentTarget.value)}
        >
          <option value="">All kinds</option>
          <option value={CHANGES}>Changes only</option>
          {kinds.map((each) => (
            <option>{each}</option>
          ))}
        </select>
      </div>
      <PeriodPicker period={period} />
      <Events key={JSON.stringify(asked)} asked={asked} />
    </>
  );
}
