// A tenant's events from the coordinator, for a caller that has no access to NATS.
import type { Event } from '../shared/api.js';
import { CasuloError } from '../shared/errors.js';
import { type CasuloEvent, eventDataToJson } from '../shared/event-json.js';
import type { CloudEvent, EventType } from '../shared/events.js';
import { type Link, present } from './api.js';
import { checkOptions, invalid, is } from './checks.js';
import { Patience } from './retry.js';

export interface EventsOptions {
  /** Go on after the event that had this. */
  cursor?: string;
  /** In place of a cursor: start with the stored events from this time on. With neither: new ones only. */
  since?: Date;
  /** Such as "turn.ended" or "turn.*". Default: all. */
  types?: string[];
  /** Needs an admin's token. */
  allTenants?: boolean;
  /** End once there are no more stored events, instead of waiting for new ones. */
  untilNow?: boolean;
  /** Ends the stream. */
  signal?: AbortSignal;
}

export type StreamedEvent = CasuloEvent & { cursor: string };

export interface EventStream extends AsyncIterable<StreamedEvent> {
  /** How far it has been read. It also moves past events that were not asked for, so it does not grow old. */
  readonly cursor: string;
}

export async function watchEvents(link: Link, options: EventsOptions): Promise<EventStream> {
  checkOptions('events', options, {
    cursor: is.text,
    since: is.date,
    types: is.listOf(is.text),
    allTenants: is.boolean,
    untilNow: is.boolean,
    signal: is.signal,
  });
  if (options.cursor && options.since) throw invalid('Give either cursor or since.');
  const messages = follow(link, options);
  let message = await messages.next();
  let cursor = options.cursor ?? '';
  if (!message.done && !message.value.event) cursor = message.value.cursor;
  async function* events(): AsyncGenerator<StreamedEvent> {
    try {
      for (; !message.done && !options.signal?.aborted; message = await messages.next()) {
        cursor = message.value.cursor;
        if (message.value.event) yield { ...fromMessage(message.value.event), cursor };
      }
    } finally {
      await messages.return(undefined);
    }
  }
  const iterator = events();
  return {
    [Symbol.asyncIterator]: () => iterator,
    get cursor() {
      return cursor;
    },
  };
}

async function* follow(link: Link, options: EventsOptions): AsyncGenerator<{ event?: Event; cursor: string }> {
  const { since, signal, cursor: first, ...request } = options;
  let cursor = first;
  let patience = new Patience(link.retryForMs, signal);
  // Like a subscription on NATS, one that has listened outlasts any outage.
  const listening = new Patience(request.untilNow ? link.retryForMs : Infinity, signal);
  for (;;) {
    try {
      const from = cursor ? { cursor } : { sinceTime: since };
      for await (const message of link.api.events.watchEvents({ ...request, ...from }, { signal })) {
        (patience = listening).reset();
        cursor = message.cursor;
        yield message;
      }
      if (request.untilNow) return;
      throw new CasuloError('UNAVAILABLE', 'The stream of events ended.');
    } catch (error) {
      if (signal?.aborted) return;
      await patience.after(error);
    }
  }
}

function fromMessage(event: Event): CasuloEvent {
  const { id, source, subject } = event;
  const [type, time, data] = [event.type as EventType, present(event.time), present(event.data)];
  const tenant = event.tenant || undefined;
  const raw: CloudEvent = {
    specversion: '1.0',
    id,
    source,
    type: `casulo.${type}`,
    subject,
    ...(tenant && { tenant }),
    time: time.toISOString(),
    datacontenttype: 'application/json',
    data: eventDataToJson(data),
  };
  return { id, type, subject, tenant, time, data, raw };
}
