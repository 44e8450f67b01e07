import type { VNode } from 'preact';
import { useEffect, useRef, useState } from 'preact/hooks';
import { Cause, type RunCodeResponse } from '../../shared/api.js';
import { MIB } from '../../shared/units.js';
import { api } from '../api.js';
import { ConfirmButton, submitted, useAction } from '../controls.js';
import { Problem } from '../parts.js';

const SHOWN_CHARACTERS = MIB / 4;
const SHOWN_CHARTS = 12;

/** What a run has shown. Its HTML and SVG never are: the code chooses what they hold. */
interface Output {
  restarted?: string;
  text: string;
  cut?: boolean;
  charts: string[];
  ending?: { message: string; bad: boolean };
}

const pngAddress = (png: Uint8Array): string =>
  `data:image/png;base64,${btoa(Array.from(png, (byte) => String.fromCharCode(byte)).join(''))}`;

function withText(output: Output, more: string): Output {
  const text = output.text + more;
  return { ...output, text: text.slice(-SHOWN_CHARACTERS), cut: output.cut || text.length > SHOWN_CHARACTERS };
}

function after(output: Output, { event }: RunCodeResponse): Output {
  switch (event?.$case) {
    case 'restarted':
      return { ...output, restarted: event.value.message };
    case 'stdout':
    case 'stderr':
      return withText(output, event.value);
    case 'result': {
      const { 'image/png': png, 'text/plain': text } = event.value.data;
      if (!png) return withText(output, `${new TextDecoder().decode(text)}\n`);
      const charts = [...output.charts, pngAddress(png)];
      return { ...output, charts: charts.slice(-SHOWN_CHARTS), cut: output.cut || charts.length > SHOWN_CHARTS };
    }
    case 'error':
      return withText(output, event.value.traceback);
    case 'end': {
      const { cause, message = '' } = event.value.explanation ?? {};
      const bad = cause !== Cause.COMPLETED;
      return bad || !(output.text || output.charts.length > 0) ? { ...output, ending: { message, bad } } : output;
    }
    default:
      return output;
  }
}

export function Python({ computerId }: { computerId: string }): VNode {
  const [output, setOutput] = useState<Output>();
  const { busy, error, run } = useAction();
  const running = useRef<AbortController>(null);
  useEffect(() => () => running.current?.abort(), []);
  const runCode = async (code: string): Promise<void> => {
    const { signal } = (running.current = new AbortController());
    let shown: Output = { text: '', charts: [] };
    setOutput(shown);
    try {
      for await (const message of api.code.runCode({ computerId, code }, { signal }))
        setOutput((shown = after(shown, message)));
    } catch (failure) {
      if (!signal.aborted) throw failure;
      setOutput({ ...shown, ending: { message: 'The code was interrupted.', bad: false } });
    }
  };
  const onSubmit = (event: SubmitEvent): void => {
    const { code = '' } = submitted(event);
    if (!busy) run(() => runCode(code));
  };
  const restart = (): Promise<void> =>
    api.code.startKernel({ computerId, restart: true }).then(() => setOutput(undefined));
  return (
    <>
      <form onSubmit={onSubmit}>
        <label>
          Python
          <textarea
            class="script"
            name="code"
            rows={8}
            required
            spellcheck={false}
            onKeyDown={({ key, ctrlKey, metaKey, currentTarget }) =>
              key === 'Enter' && (ctrlKey || metaKey) && currentTarget.form?.requestSubmit()
            }
          />
        </label>
        <div class="toolbar">
          <button class="primary" disabled={busy}>
            Run
          </button>
          <button type="button" disabled={!busy} onClick={() => running.current?.abort()}>
            Interrupt
          </button>
          <p class="quiet">
            Ctrl+Enter runs it. It shares its variables with the agent's own code, and wakes the computer.
          </p>
        </div>
      </form>
      <Problem error={error} />
      {output?.restarted && <p class="notice">{output.restarted}</p>}
      {output?.cut && <p class="quiet">This is only the end of its output.</p>}
      {output?.text && (
        <pre class="card" tabIndex={0} aria-label="Output">
          {output.text}
        </pre>
      )}
      {output?.charts.map((chart) => (
        <img class="card drawn" src={chart} alt="A chart" />
      ))}
      {output?.ending && (
        <p class={`notice ${output.ending.bad ? 'bad' : ''}`} role="status">
          {output.ending.message}
        </p>
      )}
      <div class="actions">
        <ConfirmButton label="Restart Python" verb="Restart" action={restart}>
          Restart Python? Its variables are lost, the agent's too. Files stay.
        </ConfirmButton>
      </div>
    </>
  );
}
