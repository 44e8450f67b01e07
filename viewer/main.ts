// The viewer page. The coordinator decides what a link may do; this only shows it.
import { STATUS_EVERY_MS, type ViewerStatus } from '../shared/viewer-status.js';
import { InputQueue, type Route } from './input-queue.js';
import { forwardKeyboard } from './keyboard.js';
import { Picture } from './picture.js';
import { forwardPointer } from './pointer.js';
import { ProblemDialog } from './problem-dialog.js';
import { type Phrase, say } from './words.js';

const RETRY_MS = 500;
/** Input that takes longer than this gets a notice. */
const SLOW_MS = 400;
const FORBIDDEN = 403;

const element = <T extends HTMLElement>(id: string): T => document.getElementById(id) as T;
const input = new InputQueue(route, show);
const picture = new Picture(element('stage'), element('still'), update, forwardPointer(input));
const dialog = new ProblemDialog(element('problem'), input);
let token = location.pathname.split('/').pop() ?? '';
let status: ViewerStatus | undefined;
/** Set while the coordinator is answering. */
let socket: WebSocket | undefined;
let ended = false;
const keys = element<HTMLTextAreaElement>('keys');

const socketUrl = (part: string): string => new URL(`${token}/${part}`, location.href).href.replace(/^http/, 'ws');

function phrase(): Phrase {
  if (ended) return 'ended';
  if (!status) return 'connecting';
  if (!socket || status.state === 'unreachable') return 'reconnecting';
  if (status.state === 'hibernated' && !status.control) return 'hibernated';
  if (status.state === 'hibernated') return input.delayMs === undefined ? 'wakeable' : 'waking';
  if (status.state === 'stopped') return 'stopped';
  if (!status.screenId) return 'closed';
  if (!picture.live) return 'connecting';
  if (picture.browserClosed) return 'closed';
  if (!status.control) return 'live';
  return (input.delayMs ?? 0) > SLOW_MS ? 'sending' : 'inControl';
}

function route(): Route {
  if (ended || !status?.control || !status.screenId || status.state === 'stopped') return 'gone';
  return (socket && status.state === 'running' && picture.socket) || 'away';
}

function show(): void {
  const now = phrase();
  const { locale = '', screenId = '' } = status ?? {};
  const state =
    { inControl: 'live', sending: 'live', wakeable: 'hibernated', waking: 'hibernated' }[now as string] ?? now;
  const text = say(now, locale);
  const { dataset } = document.body;
  dialog.show(locale);
  if (element('notice').textContent !== text) element('notice').textContent = text;
  document.documentElement.lang = locale || 'en';
  if (dataset.state === state && dataset.screenId === screenId) return;
  Object.assign(dataset, { state, screenId });
  // For the chat that embeds this page. It holds nothing secret.
  parent.postMessage({ source: 'casulo-viewer', state }, '*');
}

function wake(): void {
  if (status?.control && status.state === 'hibernated') socket?.send('');
}

function update(): void {
  input.advance();
  if (input.delayMs !== undefined) wake();
  show();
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
      resolve();
    };
    let silence = setTimeout(close, 3 * STATUS_EVERY_MS);
    opened.onclose = close;
    opened.onmessage = ({ data }) => {
      clearTimeout(silence);
      silence = setTimeout(close, 3 * STATUS_EVERY_MS);
      const news = JSON.parse(data as string) as ViewerStatus;
      const replaced = news.screenId !== status?.screenId;
      status = news;
      keys.disabled = !status.control;
      token = status.ticket;
      socket = opened;
      // What waits was meant for the screen that the person saw.
      if (replaced && input.delayMs !== undefined) input.fail({ phrase: 'notSent' });
      connectPicture();
      update();
    };
  });
}

for (const type of ['pointerdown', 'keydown']) addEventListener(type, wake, { capture: true });
forwardKeyboard(keys, input);
setInterval(() => {
  connectPicture();
  update();
}, RETRY_MS);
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
update();
