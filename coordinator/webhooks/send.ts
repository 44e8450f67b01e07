// One request, as the Standard Webhooks specification has it.
import { once } from 'node:events';
import http, { type IncomingMessage } from 'node:http';
import https from 'node:https';
import { isIP } from 'node:net';
import { Webhook as Signer } from 'standardwebhooks';
import { errnoOf, messageOf } from '../../shared/errors.js';
import type { CloudEvent } from '../../shared/events.js';
import { LIMITS } from '../../shared/limits.js';
import type { TenantRow, WebhookRow } from '../store/tenant-rows.js';
import { allowedAddresses, hostOf } from './addresses.js';

/** Servers close idle connections after as little as five seconds. */
const POOLED = { keepAlive: true, timeout: 2000 };
const AGENTS = { http: new http.Agent(POOLED), https: new https.Agent(POOLED) };

/** `status` is 0 if there was no answer. The answer's body is never read out, since the tenant is shown this. */
export interface Failure {
  status: number;
  message: string;
  retryAfterMs?: number;
}

interface Delivery {
  webhook: WebhookRow;
  tenant: TenantRow;
  event: CloudEvent;
  /** From 1. */
  attempt: number;
}

/** Undefined if it was taken. */
export async function send(
  { webhook, tenant, event, attempt }: Delivery,
  stopped: AbortSignal,
): Promise<Failure | undefined> {
  const { answerSeconds } = LIMITS.webhooks;
  const over = new AbortController();
  const timer = setTimeout(() => over.abort(), answerSeconds * 1000);
  const stop = (): void => over.abort();
  stopped.addEventListener('abort', stop);
  try {
    const url = new URL(webhook.url);
    // It connects to the very address that was checked.
    const addresses = await allowedAddresses(url, tenant);
    const body = JSON.stringify({ ...event, timestamp: event.time });
    const [client, agent] = url.protocol === 'https:' ? [https, AGENTS.https] : [http, AGENTS.http];
    const request = client.request(url, {
      ...{ method: 'POST', agent, signal: over.signal, hostname: addresses[(attempt - 1) % addresses.length] },
      servername: isIP(hostOf(url)) ? '' : url.hostname,
      headers: {
        host: url.host,
        'content-type': 'application/json',
        'user-agent': 'Casulo',
        ...signed(webhook, event.id, body),
      },
    });
    const [response] = (await once(request.on('error', () => undefined).end(body), 'response', {
      signal: over.signal,
    })) as [IncomingMessage];
    await once(response.resume(), 'end', { signal: over.signal }).catch(() => undefined);
    return failureOf(response);
  } catch (error) {
    const message = over.signal.aborted
      ? `No answer came in ${answerSeconds} s.`
      : messageOf(error) || `${errnoOf(error)}`;
    return { status: 0, message: message.slice(0, 300) };
  } finally {
    clearTimeout(timer);
    stopped.removeEventListener('abort', stop);
  }
}

function signed({ secret, earlierSecret }: WebhookRow, id: string, body: string): Record<string, string> {
  const now = new Date();
  const secrets = [secret, ...(earlierSecret && earlierSecret.until > now.getTime() ? [earlierSecret.secret] : [])];
  return {
    'webhook-id': id,
    'webhook-timestamp': String(Math.floor(now.getTime() / 1000)),
    'webhook-signature': secrets.map((each) => new Signer(each).sign(id, now, body)).join(' '),
  };
}

function failureOf({ statusCode: status = 0, headers }: IncomingMessage): Failure | undefined {
  if (status >= 200 && status < 300) return undefined;
  const wait = headers['retry-after'] ?? '';
  const retryAfterMs = /^\d+$/.test(wait) ? Number(wait) * 1000 : Date.parse(wait) - Date.now();
  const note = status >= 300 && status < 400 ? ' Redirects are not followed.' : '';
  return { status, message: `It answered ${status}.${note}`, retryAfterMs: retryAfterMs || undefined };
}
