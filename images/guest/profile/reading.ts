import { closeSync, readdirSync, readFileSync } from 'node:fs';
import { setTimeout as sleep } from 'node:timers/promises';
import { GUEST_MOUNT } from '../../../shared/guest-protocol.js';
import { MIB } from '../../../shared/units.js';
import { OutputPipe } from '../output-pipe.js';
import type { Shell, Shells } from '../shells.js';
import { parseReport, type Setup } from './report.js';

// Time is counted in looks, so that hibernation takes none of it.
const LOOK_MS = 100;
/** Commands stop waiting once the files have only slept for a second, or have run for five. */
const PATIENCE_LOOKS = { asleep: 10, working: 50 };
const HANG_UP_LOOKS = 150;
const LAST_LOOKS = HANG_UP_LOOKS + 10;
const REPORT_BYTES = 4 * MIB;

export interface ReadingListener {
  /** It may be a hang, so commands should go ahead. */
  onSlow(): void;
  signal: AbortSignal;
}

/** Runs the start-up files once, apart from any command. Resolves to nothing if they give no report. */
export async function readProfile(shells: Shells, listener: ReadingListener): Promise<Setup | undefined> {
  const shell = await shells.start();
  const over = new AbortController();
  const chunks: Buffer[] = [];
  let bytes = 0;
  let setup: Setup | undefined;
  shell.run({ command: `exec /bin/bash --norc -i ${GUEST_MOUNT}/read-profile`, cwd: '/', env: {}, stdin: false });
  closeSync(shell.stdinFd);
  const output = new OutputPipe(shell.stdoutFd, (data) => {
    if ((bytes += data.length) <= REPORT_BYTES) chunks.push(Buffer.from(data));
    return true;
  });
  const errors = new OutputPipe(shell.stderrFd, () => true);
  errors.discardRest();
  shell.onExit = () => {
    output.drain();
    setup = parseReport(Buffer.concat(chunks).toString(), shells.path);
    over.abort();
  };

  await supervise(shell, listener, over.signal);
  for (const { pid } of sessionOf(shell.pid)) send(pid, 'SIGKILL');
  output.discardRest();
  return setup;
}

async function supervise({ pid }: Shell, listener: ReadingListener, over: AbortSignal): Promise<void> {
  let asleep = 0;
  for (let look = 1; look <= LAST_LOOKS; look++) {
    await sleep(LOOK_MS, undefined, { signal: over }).catch(() => undefined);
    if (over.aborted || listener.signal.aborted) return;
    if (look === HANG_UP_LOOKS) send(pid, 'SIGHUP');
    if (asleep === PATIENCE_LOOKS.asleep || look > PATIENCE_LOOKS.working) continue;
    asleep = sessionOf(pid).some(({ working }) => working) ? 0 : asleep + 1;
    if (asleep === PATIENCE_LOOKS.asleep || look === PATIENCE_LOOKS.working) listener.onSlow();
  }
}

function sessionOf(leader: number): { pid: number; working: boolean }[] {
  return readdirSync('/proc').flatMap((name) => {
    if (!/^\d+$/.test(name)) return [];
    try {
      const stat = readFileSync(`/proc/${name}/stat`, 'latin1');
      const [state, , , session] = stat.slice(stat.lastIndexOf(')') + 2).split(' ');
      return Number(session) === leader ? { pid: Number(name), working: state === 'R' || state === 'D' } : [];
    } catch {
      return [];
    }
  });
}

function send(pid: number, signal: NodeJS.Signals): void {
  try {
    process.kill(pid, signal);
  } catch {
    // It has ended.
  }
}
