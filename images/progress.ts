import { createInterface } from 'node:readline';

export interface Progress {
  /** A stage begins. */
  step(text: string): void;
  /** A line of a tool's own output. */
  detail(line: string): void;
}

const LINES_IN_ERROR = 12;

interface EngineMessage {
  stream?: string;
  status?: string;
  errorDetail?: { message?: string };
  aux?: { ID?: string };
}

/** Follows a pull, an import or a build to its end. Returns the id of the image, if the engine named one. */
export async function followEngine(input: NodeJS.ReadableStream, progress: Progress): Promise<string | undefined> {
  let id: string | undefined;
  let recent: string[] = [];
  for await (const json of createInterface({ input })) {
    const { stream, status, errorDetail, aux } = JSON.parse(json || '{}') as EngineMessage;
    // The engine answers 200 and reports a failure in the stream.
    if (errorDetail) throw new Error([errorDetail.message ?? 'The engine gave no reason.', ...recent].join('\n  '));
    id = aux?.ID ?? id;
    const lines = (stream ?? status ?? '').split(/[\r\n]+/).filter((line) => line.trim());
    lines.forEach((line) => progress.detail(line));
    recent = [...recent, ...lines].slice(-LINES_IN_ERROR);
  }
  return id;
}
