// Posts what the person says and decides, and shows the updates that come back. All text is set as text, never as HTML.

/** @import { Update } from '../conversation.js' */

const log = /** @type {HTMLElement} */ (document.querySelector('main'));
const form = /** @type {HTMLFormElement} */ (document.querySelector('form'));
const input = /** @type {HTMLInputElement} */ (form.querySelector('input'));
const send = /** @type {HTMLButtonElement} */ (form.querySelector('button'));
const conversationId = crypto.randomUUID();
/** @type {(line: string) => Update} */
const parseUpdate = JSON.parse;

form.addEventListener('submit', (event) => {
  event.preventDefault();
  add('p', 'person', input.value);
  void post({ text: input.value });
  form.reset();
});

/** @param {{ text: string } | { approvalId: string, approved: boolean }} fields */
async function post(fields) {
  send.disabled = true;
  for (const button of log.querySelectorAll('button')) button.remove();
  try {
    const response = await fetch('/chat', { method: 'POST', body: JSON.stringify({ conversationId, ...fields }) });
    if (!response.ok || !response.body) throw new Error(await response.text());
    const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
    let rest = '';
    for (let chunk = await reader.read(); !chunk.done; chunk = await reader.read()) {
      const lines = (rest + chunk.value).split('\n');
      rest = lines.pop() ?? '';
      for (const line of lines) show(parseUpdate(line));
      form.scrollIntoView();
    }
  } catch (error) {
    add('p', 'notice', error instanceof Error ? error.message : String(error));
  } finally {
    send.disabled = false;
  }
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
    case 'screen':
      log.querySelector('.screen')?.remove();
      return void Object.assign(add('iframe', 'screen'), { title: "The agent's screen", src: update.url });
  }
}

/**
 * @param {string} approvalId
 * @param {boolean} approved
 */
function choice(approvalId, approved) {
  const button = Object.assign(document.createElement('button'), { textContent: approved ? 'Approve' : 'Refuse' });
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
