// The chat's HTTP side: it serves the page, and answers each post with a stream of updates, one JSON object a line.
import { readFile } from 'node:fs/promises';
import { createServer } from 'node:http';
import { json } from 'node:stream/consumers';
import { Casulo } from 'casulo';
import { z } from 'zod';
import { putAgent } from './agent.js';
import { Conversation } from './conversation.js';
import { Feed } from './feed.js';

/** @import { IncomingMessage, ServerResponse } from 'node:http' */
/** @import { Show, Update } from './feed.js' */

/**
 * `done` ends each response. `accepted` says that the post's own text is now in the conversation.
 * @typedef {Update | { kind: 'accepted' } | { kind: 'done', version: number }} Line
 * @typedef {z.infer<typeof Action>} Action
 */

const MAX_POST_BYTES = 100_000;
const MAX_CONVERSATIONS = 1000;
const FILES = new Map([
  ['/', { name: 'index.html', type: 'text/html' }],
  ['/chat.js', { name: 'chat.js', type: 'text/javascript' }],
  ['/chat.css', { name: 'chat.css', type: 'text/css' }],
]);
const Action = z.discriminatedUnion('kind', [
  z.object({ kind: z.literal('say'), text: z.string().min(1) }),
  z.object({ kind: z.literal('redo'), messageId: z.string(), text: z.string().min(1).optional() }),
  z.object({ kind: z.literal('decide'), approvalId: z.string(), approved: z.boolean() }),
  z.object({ kind: z.literal('retry'), messageId: z.string(), acceptLoss: z.boolean() }),
  z.object({ kind: z.literal('permit'), questionId: z.string(), answer: z.enum(['turn', 'conversation', 'refuse']) }),
]);
/** A page that has just loaded sends neither a version nor an action. */
const Post = z.object({ conversationId: z.uuid(), version: z.number().optional(), action: Action.optional() });

const casulo = new Casulo();
await putAgent(casulo);
/** @type {Map<string, { conversation: Conversation, feed: Feed }>} A real backend keeps these in its database. */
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
  if (!post) return response.writeHead(400).end('That is not a message, an edit or a decision.');

  response.writeHead(200, { 'content-type': 'application/x-ndjson' });
  await deliver(post, (line) => void response.write(`${JSON.stringify(line)}\n`));
  return response.end();
}

/**
 * @param {z.infer<typeof Post>} post
 * @param {(line: Line) => void} reply
 */
async function deliver({ conversationId, version, action }, reply) {
  const { conversation, feed } = open(conversationId);
  if (action?.kind === 'permit') return permit(conversation, feed, action, reply);
  const refuse = (/** @type {string} */ text) => reply({ kind: 'notice', text });
  const behind = feed.busy || version !== feed.version;
  if (behind) feed.replay(reply);

  if (!action) await feed.follow(reply);
  else if (feed.busy) {
    refuse('The agent is still working. Try again when it has finished.');
    await feed.follow(reply);
  } else if (behind && action.kind === 'redo') {
    // Going back would remove messages that the person has not seen here.
    refuse('This page was out of date, so nothing was changed. Look it over, and try again.');
  } else if (feed.full) refuse('This conversation is too long. Start a new chat.');
  else {
    await feed.run(
      (show) => act(conversation, action, show),
      (update) => {
        reply(update);
        if (update.kind === 'person') reply({ kind: 'accepted' });
      },
    );
  }
  reply({ kind: 'done', version: feed.version });
}

/**
 * The one action that may come while the agent works, since its command is waiting for it.
 * @param {Conversation} conversation
 * @param {Feed} feed
 * @param {Extract<Action, { kind: 'permit' }>} action
 * @param {(line: Line) => void} reply
 */
async function permit(conversation, feed, { questionId, answer }, reply) {
  const failure = await conversation.questions.answer(questionId, answer).catch((/** @type {Error} */ error) => error);
  feed.replay(reply);
  if (failure) reply({ kind: 'notice', text: failure.message });
  await feed.follow(reply);
  // The turn may have paused long ago, or just as the answer came.
  if (!feed.busy && conversation.canTryAgain) await feed.run((show) => conversation.tryAgain(show), reply);
  reply({ kind: 'done', version: feed.version });
}

/**
 * @param {Conversation} conversation
 * @param {Exclude<Action, { kind: 'permit' }>} action
 * @param {Show} show
 */
function act(conversation, action, show) {
  switch (action.kind) {
    case 'say':
      return conversation.answer(action.text, show);
    case 'redo':
      return conversation.redo(action.messageId, action.text, show);
    case 'decide':
      return conversation.decide(action.approvalId, action.approved, show);
    case 'retry':
      return conversation.retry(action.messageId, action.acceptLoss, show);
  }
}

/**
 * Past the limit, the conversation that has gone unused for longest is forgotten.
 * @param {string} id
 */
function open(id) {
  const found = conversations.get(id) ?? { conversation: new Conversation(casulo, id), feed: new Feed() };
  conversations.delete(id);
  const [oldest] = conversations.keys();
  if (oldest && conversations.size >= MAX_CONVERSATIONS) conversations.delete(oldest);
  conversations.set(id, found);
  return found;
}
