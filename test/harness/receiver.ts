import { once } from 'node:events';
import { createServer } from 'node:http';
import { freePort } from './programs.js';
import { until } from './wait.js';

/** What a tenant needs for its webhooks to reach a Receiver. */
export const LOOPBACK = { webhookRanges: ['127.0.0.0/8'] };

/** The far end of a webhook, on loopback. */
export class Receiver {
  /** Every request: { url, headers, body, event }. */
  requests = [];
  connections = 0;
  #server = createServer((request, response) => void this.#receive(request, response).catch(() => {}));

  /** `answer` can be replaced later. */
  static async start(answer = (response) => response.end()) {
    const receiver = Object.assign(new Receiver(), { answer, port: await freePort() });
    receiver.url = `http://127.0.0.1:${receiver.port}/hook`;
    receiver.#server.on('connection', () => receiver.connections++);
    await receiver.listen();
    return receiver;
  }

  async #receive(request, response) {
    const body = Buffer.concat(await request.toArray()).toString();
    this.requests.push({ url: request.url, headers: request.headers, body, event: JSON.parse(body) });
    this.answer(response);
  }

  listen() {
    return once(this.#server.listen(this.port, '127.0.0.1'), 'listening');
  }

  /** Waits for a request whose event fits. */
  got(fits = () => true) {
    return until("a webhook's request", () => this.requests.find(({ event }) => fits(event)));
  }

  stop() {
    const closed = new Promise((resolve) => this.#server.close(resolve));
    this.#server.closeAllConnections();
    return closed;
  }
}
