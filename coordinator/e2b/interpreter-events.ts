// RunCode's events as the lines that E2B's code interpreter sends.
import {
  Cause,
  type CodeEnd,
  type CodeError,
  type CodeResult,
  type RunCodeResponse,
  type Table,
} from '../../shared/api.js';

export type Line = { type: string } & Record<string, unknown>;

const FORMS: Partial<Record<string, string>> = {
  'text/plain': 'text',
  'text/html': 'html',
  'text/markdown': 'markdown',
  'text/latex': 'latex',
  'image/svg+xml': 'svg',
  'image/png': 'png',
  'image/jpeg': 'jpeg',
  'application/pdf': 'pdf',
  'application/json': 'json',
  'application/javascript': 'javascript',
};

export const errorLine = (name: string, value: string, traceback = ''): Line => ({
  type: 'error',
  name,
  value,
  traceback,
});

export async function* linesOf(messages: AsyncIterable<RunCodeResponse>): AsyncGenerator<Line> {
  // An SDK keeps one error, so the code's own waits for what Casulo has to add.
  let raised: CodeError | undefined;
  for await (const { event } of messages) {
    if (event?.$case === 'stdout' || event?.$case === 'stderr') yield textLine(event.$case, event.value);
    else if (event?.$case === 'restarted') yield notice(event.value.message);
    else if (event?.$case === 'result') yield* resultLines(event.value);
    else if (event?.$case === 'error') raised = event.value;
    else if (event) yield* endLines(event.value, raised);
  }
}

function textLine(type: string, text: string): Line {
  return { type, text, timestamp: Date.now() * 1e6 };
}

const notice = (message: string): Line => textLine('stderr', `casulo: ${message}\n`);

function* endLines({ explanation, kernelLost, count }: CodeEnd, raised?: CodeError): Generator<Line> {
  const { cause = Cause.COMPLETED, message = '', memoryKill, refusals } = explanation ?? {};
  const plain = (cause === Cause.COMPLETED || cause === Cause.FAILED) && !memoryKill && !refusals;
  if (count > 0) yield { type: 'number_of_executions', execution_count: count };
  if (kernelLost) yield errorLine(memoryKill ? 'MemoryError' : 'KernelLost', message);
  else if (raised && plain) yield errorLine(raised.name, raised.message, raised.traceback);
  else if (raised) yield errorLine(raised.name, `${raised.message}\n${message}`.trim(), raised.traceback);
  else if (cause !== Cause.COMPLETED) yield errorLine('KeyboardInterrupt', message);
  else if (!plain) yield notice(message);
  yield { type: 'end_of_execution' };
}

function* resultLines({ data, value, table }: CodeResult): Generator<Line> {
  const line: Line = { type: 'result', is_main_result: value };
  const extra: [string, unknown][] = [];
  for (const [mediaType, bytes] of Object.entries(data)) {
    const name = mediaType.includes('/') ? FORMS[mediaType] : undefined;
    if (name) line[name] = formOf(mediaType, Buffer.from(bytes));
    else extra.push([mediaType, formOf(mediaType, Buffer.from(bytes))]);
  }
  // E2B shows a string without its quotes.
  if (typeof line.text === 'string') line.text = line.text.replace(/^(['"])(.*)\1$/s, '$2');
  const rows = table && parsed(table.rowsJson);
  if (table && Array.isArray(rows)) {
    line.data = byColumn(table, rows);
    if (rows.length < table.rowCount)
      yield notice(`A result's data has the first ${rows.length} of its ${table.rowCount} rows.`);
  }
  yield { ...line, extra: Object.fromEntries(extra) };
}

function formOf(mediaType: string, bytes: Buffer): unknown {
  if (/^(image\/(?!svg)|application\/pdf$)/.test(mediaType)) return bytes.toString('base64');
  return mediaType.endsWith('json') ? parsed(bytes.toString()) : bytes.toString();
}

/** The computer can send anything, so a row of another length counts for nothing. */
function byColumn({ columns, indexColumns }: Table, rows: unknown[]): Record<string, unknown[]> {
  const whole = rows.filter((row): row is unknown[] => Array.isArray(row) && row.length === columns.length);
  const all = columns.map((name, at): [string, unknown[]] => [name, whole.map((row) => row[at])]);
  return Object.fromEntries(all.slice(indexColumns));
}

function parsed(json: string): unknown {
  try {
    const value: unknown = JSON.parse(json);
    // Throws if it is nested too deeply to be written out again.
    JSON.stringify([[[value]]]);
    return value;
  } catch {
    return undefined;
  }
}
