import { CasuloError, messageOf } from '../shared/errors.js';
import { type CasuloEvent, parseEvent } from '../shared/event-json.js';
import { EVENT_STREAM, subjectOf } from '../shared/events.js';
import { check, checkOptions, invalid, is } from './checks.js';
import { withoutOthers } from './connection-fields.js';
import { isTenantId } from './tenants.js';

export interface SubscribeOptions {
  natsUrl: string;
  natsToken?: string;
  /** The path of a NATS credentials file, in place of a token. */
  natsCredsFile?: string;
  /** For TLS: a certificate to trust beside the public authorities, and the name to expect if not the URL's. */
  natsTls?: { caFile?: string; serverName?: string };
  /** Whose events. Default: those of the tenant "default", with the installation's own. */
  tenant?: string;
  /** In place of `tenant`: every tenant's, and the installation's own. */
  allTenants?: boolean;
  /** Start with the stored events from this time on. Default: new ones only. */
  since?: Date;
  /** Ends the subscription. */
  signal?: AbortSignal;
}

const OPTIONS = {
  natsUrl: is.text,
  natsToken: is.text,
  natsCredsFile: is.text,
  natsTls: is.fields({ caFile: is.text, serverName: is.text }),
  tenant: isTenantId,
  allTenants: is.boolean,
  since: is.date,
  signal: is.signal,
};

/** Resolves once it listens. The events come in order, with none missed while NATS or the connection was down. */
export async function subscribeToEvents(options: SubscribeOptions): Promise<AsyncIterable<CasuloEvent>> {
  checkOptions('subscribeToEvents', withoutOthers(options, OPTIONS), OPTIONS);
  check('natsUrl', options.natsUrl, is.text);
  if (options.tenant && options.allTenants) throw invalid('Give either tenant or allTenants.');
  const { natsUrl: url, natsToken: token, natsCredsFile: credsFile, natsTls: tls, since, signal } = options;
  const nats = await import('../shared/nats.js');
  const fail = (error: unknown): never => {
    throw new CasuloError(
      'UNAVAILABLE',
      `Cannot read Casulo's events from NATS at ${String(nats.natsOptions({ url }).servers)}: ${messageOf(error)}.`,
    );
  };
  const reconnect = { maxReconnectAttempts: -1, reconnectTimeWait: 250 };
  const connection = await Promise.resolve()
    .then(() => nats.connectNats({ ...nats.natsOptions({ url, token, credsFile, tls }), ...reconnect }))
    .catch(fail);
  const close = (): void => void connection.close();
  try {
    const jetStream = connection.jetstream();
    const { state } = await (await jetStream.streams.get(EVENT_STREAM)).info();
    const from = since ? { opt_start_time: since.toISOString() } : { opt_start_seq: state.last_seq + 1 };
    const whose = options.allTenants ? {} : { filterSubjects: `${subjectOf(options.tenant)}.>` };
    const messages = await (
      await jetStream.consumers.get(EVENT_STREAM, { ...from, ...whose })
    ).consume({ idle_heartbeat: 1000, expires: 5000 });
    const stop = (): void => messages.stop();
    signal?.addEventListener('abort', stop);
    if (signal?.aborted) stop();
    return (async function* () {
      try {
        for await (const message of messages) yield parseEvent(message.data);
      } finally {
        close();
      }
    })();
  } catch (error) {
    close();
    return fail(error);
  }
}
