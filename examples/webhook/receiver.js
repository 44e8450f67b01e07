// Receives Casulo's events as a webhook, and prints those whose signature is right.
import { createServer } from 'node:http';
import { buffer } from 'node:stream/consumers';
import { parseEvent } from 'casulo';
import { Webhook, WebhookVerificationError } from 'standardwebhooks';

const MAX_BODY_BYTES = 4 * 1024 * 1024;

const { WEBHOOK_SECRET, PORT = 3001 } = process.env;
if (!WEBHOOK_SECRET) {
  console.error('Set WEBHOOK_SECRET to the secret that `casulo webhook add` printed.');
  process.exit(2);
}
const webhook = new Webhook(WEBHOOK_SECRET);

/**
 * @param {import('node:http').IncomingMessage} request
 * @returns {Promise<number>} The answer's status. After any but a 2xx, Casulo sends the event again.
 */
async function receive(request) {
  if (!(Number(request.headers['content-length']) <= MAX_BODY_BYTES)) return 413;
  // The signature is of these very bytes, so nothing may parse them first.
  const body = await buffer(request);
  webhook.verify(body, /** @type {Record<string, string>} */ (request.headers));
  // An event may come twice. Work that must happen once should remember the event's `id`.
  const { time, type, subject, tenant, data } = parseEvent(body);
  const receipt = type === 'turn.ended' ? data.turn?.receipt : undefined;
  const used = receipt ? `used ${receipt.gbSeconds.toFixed(2)} GB-seconds` : '';
  console.log(time.toISOString(), tenant, type, JSON.stringify(data.turn?.id ?? subject), used);
  return 204;
}

const server = createServer((request, response) => {
  void receive(request)
    .catch((/** @type {Error} */ error) => {
      console.error(`A request was refused: ${error.message}`);
      return error instanceof WebhookVerificationError ? 401 : 500;
    })
    .then((status) => response.writeHead(status).end());
});
server.listen(Number(PORT), '127.0.0.1', () => {
  const { port } = /** @type {import('node:net').AddressInfo} */ (server.address());
  console.error(`Listening at http://127.0.0.1:${port}`);
});
