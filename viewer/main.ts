// The viewer page. The coordinator decides what a link may do; this only shows it.
import { STATUS_EVERY_MS, TYPED, type ViewerStatus } from '../shared/viewer-status.js';
import { forwardKeyboard } from './keyboard.js';
import { Picture } from './picture.js';
import { type Phrase, say } from './words.js';

const RETRY_MS = 500;
const FORBIDDEN = 403;

const element = <T extends HTMLElement>(id: string): T => document.getElementById(id) as T;
const picture = new Picture(element('stage'), element('still'), show);
let token = location.pathname.split('/').pop() ?? '';
let status: ViewerStatus | undefined;
/** Set while the coordinator is answering. */
let socket: WebSocket | undefined;
let ended = false;
let onTyped = (): void => undefined;
const keys = element<HTMLTextAreaElement>('keys');

const socketUrl = (part: string): string => new URL(`${token}/${part}`, location.href).href.replace(/^http/, 'ws');

function phrase(): Phrase {
  if (ended) return 'ended';
  if (!status) return 'connecting';
  if (!socket || status.state === 'unreachable') return 'reconnecting';
  if (status.state === 'hibernated') return status.control ? 'wakeable' : 'hibernated';
  if (status.state === 'stopped') return 'stopped';
  if (!status.screenId) return 'closed';
  if (!picture.live) return 'connecting';
  return status.control ? 'inControl' : 'live';
}

function show(): void {
  const now = phrase();
  const { locale = '', screenId = '' } = status ?? {};
  const state = { inControl: 'live', wakeable: 'hibernated' }[now as string] ?? now;
  const text = say(now, locale);
  const { dataset } = document.body;
  if (element('notice').textContent === text && dataset.screenId === screenId) return;
  element('notice').textContent = text;
  document.documentElement.lang = locale || 'en';
  Object.assign(dataset, { state, screenId });
  // For the chat that embeds this page. It holds nothing secret.
  parent.postMessage({ source: 'casulo-viewer', state }, '*');
}

function connectPicture(): void {
  if (socket && status?.state === 'running' && status.screenId && !picture.connected)
    picture.connect(socketUrl('picture'), status.control);
}

/** Resolves when the coordinator closes the socket or goes silent. */
function followStatus(): Promise<void> {
  return new Promise((resolve) => {
    const opened = new WebSocket(socketUrl('status'));
    const close = (): void => {
      clearTimeout(silence);
      opened.onmessage = opened.onclose = null;
      opened.close();
      socket = undefined;
      onTyped();
      resolve();
    };
    let silence = setTimeout(close, 3 * STATUS_EVERY_MS);
    opened.onclose = close;
    opened.onmessage = ({ data }) => {
      clearTimeout(silence);
      silence = setTimeout(close, 3 * STATUS_EVERY_MS);
      if (data === TYPED) return onTyped();
      status = JSON.parse(data as string) as ViewerStatus;
      keys.disabled = !status.control;
      token = status.ticket;
      socket = opened;
      connectPicture();
      show();
    };
  });
}

for (const type of ['pointerdown', 'keydown']) {
  addEventListener(type, () => status?.state === 'hibernated' && socket?.send(''), { capture: true });
}
addEventListener('pointerup', () => keys.focus({ preventScroll: true }), { capture: true });
forwardKeyboard(keys, {
  key: (type, init) => picture.key(type, init),
  text: (text) =>
    new Promise((resolve) => {
      onTyped = resolve;
      if (socket) socket.send(text);
      else resolve();
    }),
});
setInterval(connectPicture, RETRY_MS);
show();

while (!ended) {
  await followStatus();
  picture.disconnect();
  show();
  // A refused WebSocket looks like an absent server, so a plain request tells them apart.
  const answer = await fetch(token, { method: 'HEAD', signal: AbortSignal.timeout(STATUS_EVERY_MS) }).catch(
    () => undefined,
  );
  ended = answer?.status === FORBIDDEN;
  if (!ended) await new Promise((resolve) => setTimeout(resolve, RETRY_MS));
}
picture.erase();
show();
