import { FitAddon } from '@xterm/addon-fit';
import { Terminal as Xterm } from '@xterm/xterm';
import '@xterm/xterm/css/xterm.css';
import type { VNode } from 'preact';
import { useEffect, useRef, useState } from 'preact/hooks';
import { api } from '../api.js';

/** Runs bash in the terminal until it ends or the signal aborts. Returns why it ended. */
async function runShell(terminal: Xterm, computerId: string, signal: AbortSignal): Promise<string> {
  const target = { computerId, processId: `console-${crypto.getRandomValues(new Uint32Array(2)).join('')}` };
  const size = (): { columns: number; rows: number } => ({ columns: terminal.cols, rows: terminal.rows });
  let onStart = (): void => undefined;
  // One call at a time, so that keys arrive in order.
  let calls = new Promise<unknown>((resolve) => (onStart = () => resolve(undefined)));
  const inOrder = (call: () => Promise<unknown>): void => void (calls = calls.then(call).catch(() => undefined));
  terminal.onData((text) =>
    inOrder(() => api.processes.writeInput({ ...target, data: new TextEncoder().encode(text) })),
  );
  terminal.onResize(() => inOrder(() => api.processes.resizeTerminal({ ...target, size: size() })));
  let running = true;
  const over = new AbortController();
  const hangUp = (): void => {
    over.abort();
    if (running) api.processes.killProcess({ ...target, signal: 'SIGHUP' }).catch(() => undefined);
    running = false;
  };
  for (const event of ['pagehide', 'session-ending']) addEventListener(event, hangUp, { signal: over.signal });
  try {
    // The call is not cancelled before the shell has started, or there might be nothing to hang up yet.
    const reading = new AbortController();
    void calls.then(() => (signal.aborted ? reading.abort() : signal.addEventListener('abort', () => reading.abort())));
    for await (const message of api.processes.exec({ ...target, command: 'bash', terminal: size() }, reading)) {
      const event = message.event?.event;
      if (event?.$case === 'started') onStart();
      if (event?.$case === 'stdout') await shown(terminal, event.value, signal);
      if (event?.$case !== 'exit') continue;
      running = false;
      return event.value.explanation?.message ?? '';
    }
    return 'The connection ended.';
  } finally {
    hangUp();
  }
}

/** A terminal that has been disposed of never calls back. */
function shown(terminal: Xterm, bytes: Uint8Array, signal: AbortSignal): Promise<void> {
  return new Promise((resolve) => {
    if (signal.aborted) return resolve();
    const done = (): void => {
      signal.removeEventListener('abort', done);
      resolve();
    };
    signal.addEventListener('abort', done);
    terminal.write(bytes, done);
  });
}

export function Terminal({ computerId }: { computerId: string }): VNode {
  const box = useRef<HTMLDivElement>(null);
  const [{ run, ending }, setShell] = useState({ run: 0, ending: '' });
  useEffect(() => {
    const [terminal, fit, over] = [
      new Xterm({ fontSize: 14, theme: { background: '#14171c' } }),
      new FitAddon(),
      new AbortController(),
    ];
    terminal.loadAddon(fit);
    // Tab belongs to the shell, so this is the keyboard's way out.
    terminal.attachCustomKeyEventHandler(({ key, shiftKey }) => !(key === 'Tab' && shiftKey));
    terminal.open(box.current as HTMLDivElement);
    fit.fit();
    terminal.focus();
    addEventListener('resize', () => fit.fit(), { signal: over.signal });
    void runShell(terminal, computerId, over.signal)
      .catch((error: Error) => error.message)
      .then((why) => over.signal.aborted || setShell({ run, ending: why }));
    return () => {
      over.abort();
      terminal.dispose();
    };
  }, [run]);
  return (
    <>
      <div class="shell">
        <div ref={box} />
      </div>
      {ending ? (
        <p class="notice" role="status">
          {ending} <button onClick={() => setShell({ run: run + 1, ending: '' })}>Open another</button>
        </p>
      ) : (
        <p class="quiet">Shift+Tab leaves the terminal. Leaving this view ends its shell.</p>
      )}
    </>
  );
}
