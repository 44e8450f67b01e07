// Posts what the person says and decides, and shows the updates that come back. All text is set as text, never as HTML.

/** @import { Update } from '../feed.js' */
/** @import { Answer } from '../questions.js' */
/** @import { Action, Line } from '../server.js' */

const log = /** @type {HTMLElement} */ (document.querySelector('main'));
const form = /** @type {HTMLFormElement} */ (document.querySelector('form'));
const input = /** @type {HTMLInputElement} */ (form.querySelector('input'));
const frame = /** @type {HTMLIFrameElement} */ (document.querySelector('iframe'));
const editingNote = /** @type {HTMLElement} */ (form.querySelector('p'));
const cancel = /** @type {HTMLButtonElement} */ (form.querySelector('[type=button]'));
// The address names the conversation, so that a reload finds it again.
if (!/^#[\da-f-]{36}$/.test(location.hash)) history.replaceState(null, '', `#${crypto.randomUUID()}`);
const conversationId = location.hash.slice(1);
/** @type {(line: string) => Line} */
const parseLine = JSON.parse;
/** @type {number | undefined} How much of the conversation this page has seen. */
let version;
/** @type {{ messageId: string, draft: string, sent?: string } | undefined} `draft` is what the box held before. */
let editing;
/** The newest link to the screen, and whether the frame has one that works. */
const viewer = { url: '', working: false };
/** The answer to a question is posted in the middle of another post's response, and takes over from it. */
let latestPost = new AbortController();

addEventListener('message', (/** @type {MessageEvent<{ state?: string }>} */ { source, data }) => {
  if (source !== frame.contentWindow || data.state !== 'ended') return;
  viewer.working = false;
  if (viewer.url && viewer.url !== frame.src) showScreen(viewer.url);
});

addEventListener('hashchange', () => location.reload());
// An edit that was refused stays in the box, where it can be sent as a new message.
cancel.addEventListener('click', () => resetBox(editing?.draft || editing?.sent));
input.addEventListener('keydown', ({ key }) => key === 'Escape' && editing && cancel.click());

form.addEventListener('submit', (event) => {
  event.preventDefault();
  const text = input.value;
  // The box keeps the text until the server has it, so a refusal loses nothing.
  input.readOnly = true;
  if (editing) editing.sent = text;
  void post(editing ? { kind: 'redo', messageId: editing.messageId, text } : { kind: 'say', text }, resetBox);
});

void post();

/** @param {Action} [action] */
async function post(action, onAccepted = () => {}) {
  latestPost.abort();
  const { signal } = (latestPost = new AbortController());
  setBusy(true);
  try {
    const response = await fetch('/chat', {
      method: 'POST',
      signal,
      body: JSON.stringify({ conversationId, version, action }),
    });
    if (!response.ok || !response.body) throw new Error(await response.text());
    const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
    let rest = '';
    for (let chunk = await reader.read(); !chunk.done; chunk = await reader.read()) {
      const lines = (rest + chunk.value).split('\n');
      rest = lines.pop() ?? '';
      for (const line of lines.map((text) => parseLine(text))) {
        if (line.kind === 'done') version = line.version;
        else if (line.kind === 'accepted') onAccepted();
        else show(line);
      }
      scrollToEnd();
    }
  } catch (error) {
    if (signal.aborted) return;
    add(
      'p',
      'notice',
      `That did not get through. Try again. (${error instanceof Error ? error.message : String(error)})`,
    );
  }
  clearProgress();
  input.readOnly = false;
  setBusy(false);
}

/** @param {boolean} busy */
function setBusy(busy) {
  for (const each of document.querySelectorAll('button')) each.disabled = busy && !each.closest('.question');
  scrollToEnd();
}

function clearProgress() {
  log.querySelector('.progress')?.remove();
}

function scrollToEnd() {
  log.scrollTop = log.scrollHeight;
}

/** @param {Update} update */
function show(update) {
  clearProgress();
  switch (update.kind) {
    case 'person': {
      const { messageId, text } = update;
      add('p', messageId === editing?.messageId ? 'person editing' : 'person', text).dataset.id = messageId;
      return add('p', 'actions').append(button('Edit', () => edit(messageId, text)));
    }
    case 'answer': {
      const { messageId, text } = update;
      add('p', 'answer', text);
      return add('p', 'actions').append(button('Regenerate', () => void post({ kind: 'redo', messageId })));
    }
    case 'cut':
      return cut(update.messageId);
    case 'notice':
    case 'progress':
      return void add('p', update.kind, update.text);
    case 'command':
      add('pre', 'command', update.text);
      return void add('pre', 'output');
    case 'output':
      return [...log.querySelectorAll('.output')].at(-1)?.append(update.text);
    case 'approval': {
      const choices = update.settled ? [] : [choice(update.id, true), choice(update.id, false)];
      return add('p', 'approval', update.text).append(...choices);
    }
    case 'loss': {
      const choices = update.settled ? [] : [retry(update.id, false), retry(update.id, true)];
      return add('p', 'loss', update.text).append(...choices);
    }
    case 'question':
      return ask(update);
    case 'settled':
      if (update.outcome) findEntry(update.id)?.append(update.outcome);
      // Until the server says so, the buttons stay, so that a decision that failed can be made again.
      return log.querySelectorAll('button').forEach((each) => each.value === update.id && each.remove());
    case 'screen':
      return showScreen(update.url);
  }
}

/**
 * @param {string} messageId
 * @param {string} text
 */
function edit(messageId, text) {
  editing = { messageId, draft: editing?.draft ?? input.value };
  input.value = text;
  showEditing();
}

/** Gives the box back what it held before an edit, or empties it. */
function resetBox(value = editing?.draft ?? '') {
  Object.assign(input, { value, readOnly: false });
  editing = undefined;
  showEditing();
}

function showEditing() {
  editingNote.hidden = cancel.hidden = !editing;
  log.querySelector('.editing')?.classList.remove('editing');
  if (editing) findEntry(editing.messageId)?.classList.add('editing');
  input.focus();
}

/** @param {string} id */
function findEntry(id) {
  return log.querySelector(`[data-id="${CSS.escape(id)}"]`);
}

/** @param {string} [messageId] */
function cut(messageId) {
  const first = messageId ? findEntry(messageId) : log.firstElementChild;
  while (first?.isConnected) log.lastElementChild?.remove();
  if (!frame.hidden) Object.assign(frame, { src: 'about:blank', hidden: true });
  Object.assign(viewer, { url: '', working: false });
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
  const decide = () => void post({ kind: 'decide', approvalId, approved });
  return Object.assign(button(approved ? 'Approve' : 'Refuse', decide), { value: approvalId });
}

/**
 * @param {string} messageId
 * @param {boolean} acceptLoss
 */
function retry(messageId, acceptLoss) {
  const again = () => void post({ kind: 'retry', messageId, acceptLoss });
  return Object.assign(button(acceptLoss ? 'Go on without them' : 'Try again', again), { value: messageId });
}

/** @param {Extract<Update, { kind: 'question' }>} question */
function ask({ id, text, command, settled, outcome = '' }) {
  const answers = [
    permit(id, 'turn', 'Allow for this turn'),
    permit(id, 'conversation', 'Allow for this conversation'),
    permit(id, 'refuse', 'Refuse'),
  ];
  const entry = add('p', 'question', text);
  entry.dataset.id = id;
  entry.append(
    Object.assign(document.createElement('code'), { textContent: command }),
    ...(settled ? [outcome] : answers),
  );
}

/**
 * @param {string} questionId
 * @param {Answer} answer
 * @param {string} label
 */
function permit(questionId, answer, label) {
  const send = () => void post({ kind: 'permit', questionId, answer });
  return Object.assign(button(label, send), { value: questionId, disabled: false });
}

/**
 * It is enabled when the response ends.
 * @param {string} textContent
 * @param {() => void} onclick
 */
function button(textContent, onclick) {
  return Object.assign(document.createElement('button'), { textContent, onclick, disabled: true });
}

/**
 * @param {string} tag
 * @param {string} className
 */
function add(tag, className, textContent = '') {
  return log.appendChild(Object.assign(document.createElement(tag), { className, textContent }));
}
