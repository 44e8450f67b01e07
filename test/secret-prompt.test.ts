import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { expect, test } from 'vitest';
import { until } from './harness/wait.js';

const PROGRAM = `
  const { askSecret } = await import(${JSON.stringify(new URL('../dist/cli/secret-prompt.js', import.meta.url))});
  const result = await askSecret('Value: ').then((value) => ({ value }), ({ message }) => ({ message }));
  console.log(JSON.stringify(result));`;
/** `head` stands for the shell, which gets whatever was left unread. */
const LINE = `"$NODE" --input-type=module -e "$PROGRAM"; echo next; echo "left:$(head -1)"`;
const KEY = Array.from({ length: 100 }, (_, at) => `hush${at}\té`.padEnd(64, 'x')).join('\n');
const marked = (text) => `\x1b[200~${text.replaceAll('\n', '\r')}\x1b[201~`;

/** On a real terminal. */
async function answer(keys) {
  const env = { ...process.env, NODE: process.execPath, PROGRAM, SHELL: '/bin/sh' };
  const terminal = spawn('script', ['-qec', LINE, '/dev/null'], { env });
  const closed = once(terminal, 'close');
  let shown = '';
  terminal.stdout.setEncoding('utf8').on('data', (text) => (shown += text));
  try {
    await until('the prompt', () => shown.includes('Value: '));
    terminal.stdin.write(keys);
    await until('its end', () => shown.includes('next'));
  } finally {
    terminal.stdin.end('nothing\n');
    await closed;
  }
  expect(shown).toContain('left:nothing');
  const [prompt, result] = shown.split('\r\n');
  expect(prompt).toBe('\x1b[?2004hValue: \x1b[?2004l');
  return JSON.parse(result);
}

test.concurrent.each([
  ['a paste of many lines', `${marked(`${KEY}\n`)}\r`, KEY],
  ['a long line that is not marked', `${'x'.repeat(10_000)}\r\n`, 'x'.repeat(10_000)],
  ['typing with corrections', 'no\x15hus😀\x7fh\r', 'hush'],
  ['Ctrl-C', 'hush\x03', ''],
])('%s gives the whole value', async (_, keys, value) => expect(await answer(keys)).toEqual({ value }));

test.concurrent.each([
  ['many lines that are not marked', `${KEY}\n`, 'Pipe the value in'],
  ['a paste past the limit', `${marked('x'.repeat(130_000))}\r`, 'over the limit'],
  ['an arrow key', 'hsh\x1b[Du\r', 'Only Backspace'],
])('%s is refused, and none of it reaches the shell', async (_, keys, words) =>
  expect(await answer(keys)).toEqual({ message: expect.stringContaining(words) }),
);
