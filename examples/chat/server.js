// The chat's HTTP side: it serves the page, and answers each post with a stream of updates, one JSON object a line.
import { readFile } from 'node:fs/promises';
import { createServer } from 'node:http';
import { json } from 'node:stream/consumers';
import { Casulo } from 'casulo';
import { z } from 'zod';
import { AGENT, Conversation } from './conversation.js';

/** @import { IncomingMessage, ServerResponse } from 'node:http' */
/** @import { Show } from './conversation.js' */

const MAX_POST_BYTES = 100_000;
const FILES = new Map([
  ['/', { name: 'index.html', type: 'text/html' }],
  ['/chat.js', { name: 'chat.js', type: 'text/javascript' }],
  ['/chat.css', { name: 'chat.css', type: 'text/css' }],
]);
const Post = z.union([
  z.object({ conversationId: z.uuid(), text: z.string().min(1) }),
  z.object({ conversationId: z.uuid(), approvalId: z.string(), approved: z.boolean() }),
]);

const casulo = new Casulo();
await casulo.api.agents.putAgent({ agent: AGENT });
/** @type {Map<string, Conversation>} A real backend keeps these in its database. */
const conversations = new Map();

// There is no sign-in, so it listens on loopback only.
const server = createServer((request, response) => void route(request, response).catch(() => response.destroy()));
server.listen(Number(process.env.PORT ?? 3000), '127.0.0.1', () => {
  const { port } = /** @type {import('node:net').AddressInfo} */ (server.address());
  console.log(`The chat is at http://127.0.0.1:${port}`);
});

/**
 * @param {IncomingMessage} request
 * @param {ServerResponse} response
 */
async function route(request, response) {
  const file = request.method === 'GET' && FILES.get(request.url ?? '');
  if (file) {
    const body = await readFile(new URL(`page/${file.name}`, import.meta.url));
    return response.writeHead(200, { 'content-type': `${file.type}; charset=utf-8` }).end(body);
  }
  if (request.method !== 'POST' || request.url !== '/chat')
    return response.writeHead(404).end('There is no such page.');
  // Any site that the person has open can post to loopback.
  const origin = `http://127.0.0.1:${request.socket.localPort}`;
  if (request.headers.origin !== origin) return response.writeHead(403).end(`Open the chat at ${origin}.`);
  if (!(Number(request.headers['content-length']) <= MAX_POST_BYTES))
    return response.writeHead(413).end('The message is too long.');
  const post = Post.safeParse(await json(request).catch(() => undefined)).data;
  if (!post) return response.writeHead(400).end('That is neither a message nor a decision.');

  response.writeHead(200, { 'content-type': 'application/x-ndjson' });
  await deliver(post, (update) => void response.write(`${JSON.stringify(update)}\n`));
  return response.end();
}

/**
 * @param {z.infer<typeof Post>} post
 * @param {Show} show
 */
async function deliver(post, show) {
  const conversation = conversations.get(post.conversationId) ?? new Conversation(casulo, post.conversationId);
  conversations.set(post.conversationId, conversation);
  try {
    if ('text' in post) await conversation.answer(post.text, show);
    else await conversation.decide(post.approvalId, post.approved, show);
  } catch (error) {
    // Casulo's errors are sentences for a person.
    show({ kind: 'notice', text: error instanceof Error ? error.message : String(error) });
  }
}
