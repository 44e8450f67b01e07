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
  signal.addEventListener(
    'abort',
    () => running && inOrder(() => api.processes.killProcess({ ...target, signal: 'SIGHUP' })),
  );

  for await (const message of api.processes.exec({ ...target, command: 'bash', terminal: size() }, { signal })) {
    const event = message.event?.event;
    if (event?.$case === 'started') onStart();
    if (event?.$case === 'stdout') await new Promise<void>((written) => terminal.write(event.value, written));
    if (event?.$case !== 'exit') continue;
    running = false;
    return event.value.explanation?.message ?? '';
  }
  return 'The connection ended.';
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
