// Extended attributes, through one Perl process that starts at first use. A fork for each call would stall the guest.
import { spawn } from 'node:child_process';
import { constants } from 'node:os';
import { createInterface } from 'node:readline';
import { CasuloError } from '../../../shared/errors.js';
import { GUEST_MOUNT } from '../../../shared/guest-protocol.js';

type Ask = (line: string) => Promise<string>;

let running: Ask | undefined;

function start(): Ask {
  const waiting: { resolve(line: string): void; reject(error: Error): void }[] = [];
  const child = spawn('/usr/bin/perl', [`${GUEST_MOUNT}/attributes.pl`], {
    stdio: ['pipe', 'pipe', 'ignore'],
    cwd: '/',
  });
  const ask: Ask = (line) =>
    new Promise((resolve, reject) => {
      waiting.push({ resolve, reject });
      child.stdin.write(`${line}\n`);
    });
  const ended = (): void => {
    if (running === ask) running = undefined;
    const message = 'The program that handles attributes was killed, or the computer has no room to start it.';
    for (const waiter of waiting.splice(0)) waiter.reject(new CasuloError('FILE_FAILED', message));
  };
  child.on('error', ended).on('close', ended);
  child.stdin.on('error', () => undefined);
  createInterface({ input: child.stdout }).on('line', (line) => waiting.shift()?.resolve(line));
  return ask;
}

async function call(verb: 'get' | 'set', path: Buffer, texts: string[] = []): Promise<[number, string[]]> {
  const words = [path, ...texts].map((word) => Buffer.from(word).toString('hex'));
  const [errno, ...answer] = (await (running ??= start())([verb, ...words].join(' '))).split(' ');
  return [Number(errno), answer.map((word) => Buffer.from(word, 'hex').toString())];
}

export async function attributesOf(path: Buffer): Promise<Record<string, string>> {
  const [, words] = await call('get', path);
  return Object.fromEntries(words.flatMap((name, at) => (at % 2 ? [] : [[name, words[at + 1] ?? '']])));
}

export async function setAttributes(path: Buffer, attributes: Record<string, string>): Promise<void> {
  const [errno] = await call('set', path, Object.entries(attributes).flat());
  if (errno === 0) return;
  throw new CasuloError(
    'FILE_FAILED',
    errno === constants.errno.ENOSPC
      ? "There is no room for the file's attributes. Give fewer or shorter ones, or delete some files."
      : `The file system refused the file's attributes, with error ${errno}.`,
  );
}
