import { FitAddon } from '@xterm/addon-fit';
import { Terminal as Xterm } from '@xterm/xterm';
import '@xterm/xterm/css/xterm.css';
import type { VNode } from 'preact';
import { useEffect, useRef, useState } from 'preact/hooks';
import type { Process } from '../../shared/api.js';
import { link, replaceAddress } from '../address.js';
import { api } from '../api.js';
import { ConfirmButton } from '../controls.js';
import { useLive } from '../live.js';
import { Loaded } from '../parts.js';
import { newShellId, runningShells, Shell, type ShellState } from './shell.js';

const SCROLLBACK_LINES = 10_000;
/** The shell that this page is about to start. Any other id in the address is only attached to. */
let idToStart = '';

function idOfNewShell(): string {
  return (idToStart = newShellId());
}

function Status({ state, onAnother }: { state: ShellState; onAnother: () => void }): VNode {
  switch (state.is) {
    case 'connecting':
      return <p class="quiet">Connecting…</p>;
    case 'attached':
      return <p class="quiet">Shift+Tab leaves the terminal. Its shell runs on after you leave this page.</p>;
    case 'away':
      return (
        <p class="notice bad" role="status">
          {state.why} Keys are not sent until the terminal has reconnected.
        </p>
      );
    case 'ended':
      return (
        <p class="notice" role="status">
          {state.why} <button onClick={onAnother}>Open another</button>
        </p>
      );
  }
}

function OneShell({ computerId, processId }: { computerId: string; processId: string }): VNode {
  const box = useRef<HTMLDivElement>(null);
  const [state, setState] = useState<ShellState>({ is: 'connecting' });
  const [shells, setShells] = useState<Process[]>([]);
  useEffect(() => {
    const terminal = new Xterm({ fontSize: 14, scrollback: SCROLLBACK_LINES, theme: { background: '#14171c' } });
    const [fit, over] = [new FitAddon(), new AbortController()];
    terminal.loadAddon(fit);
    // Tab belongs to the shell, so this is the keyboard's way out.
    terminal.attachCustomKeyEventHandler(({ key, shiftKey }) => !(key === 'Tab' && shiftKey));
    terminal.open(box.current as HTMLDivElement);
    fit.fit();
    terminal.focus();
    const shell = new Shell(terminal, { computerId, processId }, setState);
    addEventListener('resize', () => fit.fit(), { signal: over.signal });
    addEventListener('focus', () => shell.resize(), { signal: over.signal });
    void shell.follow(processId === idToStart, over.signal);
    idToStart = '';
    return () => {
      over.abort();
      terminal.dispose();
    };
  }, []);
  const attached = state.is === 'attached';
  // Listing wakes the computer, so it is done only when the terminal keeps that awake anyway.
  useEffect(() => void (attached && runningShells(computerId).then(setShells, () => undefined)), [attached]);
  const openAnother = (): void => void (location.hash = link('computers', computerId, 'terminal', idOfNewShell()));
  // A program may ignore a hang-up, and the person has been asked.
  const end = (): Promise<unknown> => api.processes.killProcess({ computerId, processId, signal: 'SIGKILL' });
  return (
    <>
      <div class="toolbar">
        <nav class="shells" aria-label="Shells">
          {shells.map(({ id }, at) => (
            <a key={id} href={link('computers', computerId, 'terminal', id)} aria-current={id === processId && 'page'}>
              Shell {at + 1}
            </a>
          ))}
        </nav>
        <button onClick={openAnother}>New terminal</button>
        {state.is !== 'ended' && (
          <ConfirmButton label="End this shell" verb="End it" action={end}>
            End this shell, and all that runs in it?
          </ConfirmButton>
        )}
      </div>
      <div class={`shell ${attached ? '' : 'stale'}`}>
        <div ref={box} />
      </div>
      <Status state={state} onAnother={openAnother} />
    </>
  );
}

/** Goes to the newest shell that still runs, or to a new one. */
function LatestShell({ computerId }: { computerId: string }): VNode {
  const live = useLive(
    async (_, signal) => {
      const latest = (await runningShells(computerId)).at(-1);
      if (!signal.aborted) replaceAddress(link('computers', computerId, 'terminal', latest?.id ?? idOfNewShell()));
    },
    [],
    0,
  );
  return <Loaded live={live}>{() => null}</Loaded>;
}

export function Terminal({ computerId, processId }: { computerId: string; processId: string | undefined }): VNode {
  return processId ? (
    <OneShell key={processId} computerId={computerId} processId={processId} />
  ) : (
    <LatestShell computerId={computerId} />
  );
}
