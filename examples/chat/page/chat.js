// Posts what the person says and decides, and shows the updates that come back. All text is set as text, never as HTML.

/** @import { Update } from '../conversation.js' */

const log = /** @type {HTMLElement} */ (document.querySelector('main'));
const form = /** @type {HTMLFormElement} */ (document.querySelector('form'));
const input = /** @type {HTMLInputElement} */ (form.querySelector('input'));
const frame = /** @type {HTMLIFrameElement} */ (document.querySelector('iframe'));
const conversationId = crypto.randomUUID();
/** @type {(line: string) => Update} */
const parseUpdate = JSON.parse;
/** The newest link to the screen, and whether the frame has one that works. */
const viewer = { url: '', working: false };

addEventListener('message', (/** @type {MessageEvent<{ state?: string }>} */ { source, data }) => {
  if (source !== frame.contentWindow || data.state !== 'ended') return;
  viewer.working = false;
  if (viewer.url !== frame.src) showScreen(viewer.url);
});

form.addEventListener('submit', (event) => {
  event.preventDefault();
  add('p', 'person', input.value);
  void post({ text: input.value });
  form.reset();
});

/** @param {{ text: string } | { approvalId: string, approved: boolean }} fields */
async function post(fields) {
  setBusy(true);
  try {
    const response = await fetch('/chat', { method: 'POST', body: JSON.stringify({ conversationId, ...fields }) });
    if (!response.ok || !response.body) throw new Error(await response.text());
    const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
    let rest = '';
    for (let chunk = await reader.read(); !chunk.done; chunk = await reader.read()) {
      const lines = (rest + chunk.value).split('\n');
      rest = lines.pop() ?? '';
      for (const line of lines) show(parseUpdate(line));
      scrollToEnd();
    }
  } catch (error) {
    add(
      'p',
      'notice',
      `That did not get through. Try again. (${error instanceof Error ? error.message : String(error)})`,
    );
  } finally {
    setBusy(false);
  }
}

/** @param {boolean} busy */
function setBusy(busy) {
  for (const button of document.querySelectorAll('button')) button.disabled = busy;
  scrollToEnd();
}

function scrollToEnd() {
  log.scrollTop = log.scrollHeight;
}

/** @param {Update} update */
function show(update) {
  switch (update.kind) {
    case 'answer':
    case 'notice':
      return void add('p', update.kind, update.text);
    case 'command':
      add('pre', 'command', update.text);
      return void add('pre', 'output');
    case 'output':
      return log.lastElementChild?.append(update.text);
    case 'approval':
      return add('p', 'approval', update.text).append(choice(update.id, true), choice(update.id, false));
    case 'settled':
      // Until the server says so, the buttons stay, so that a decision that failed can be made again.
      return log.querySelectorAll('button').forEach((button) => button.value === update.id && button.remove());
    case 'screen':
      return showScreen(update.url);
  }
}

/**
 * Loading a link blanks the frame, and an open viewer follows its computer by itself. So it gets a new link only once
 * its own has ended, as when the computer was discarded.
 * @param {string} url
 */
function showScreen(url) {
  viewer.url = url;
  if (!viewer.working) Object.assign(frame, { src: url, hidden: false });
  viewer.working = true;
}

/**
 * @param {string} approvalId
 * @param {boolean} approved
 */
function choice(approvalId, approved) {
  const textContent = approved ? 'Approve' : 'Refuse';
  const button = Object.assign(document.createElement('button'), { textContent, value: approvalId, disabled: true });
  button.addEventListener('click', () => void post({ approvalId, approved }));
  return button;
}

/**
 * @param {string} tag
 * @param {string} className
 */
function add(tag, className, textContent = '') {
  return log.appendChild(Object.assign(document.createElement(tag), { className, textContent }));
}
