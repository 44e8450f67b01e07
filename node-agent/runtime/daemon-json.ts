import { applyEdits, modify } from 'jsonc-parser';
import { z } from 'zod';
import { messageOf } from '../../shared/errors.js';

const DaemonJson = z.looseObject({
  runtimes: z.record(z.string(), z.looseObject({ path: z.string().optional() })).nullish(),
});

/** Docker's daemon.json with one more runtime, and all else as it was. Throws the reason if that cannot be done. */
export function withRuntime(before: string, name: string, path: string): string {
  const text = before.trim() ? before : '{}\n';
  let runtimes;
  try {
    ({ runtimes } = DaemonJson.parse(JSON.parse(text)));
  } catch (error) {
    throw new Error(
      `it is not what Docker reads (${error instanceof z.ZodError ? z.prettifyError(error) : messageOf(error)})`,
      { cause: error },
    );
  }
  const known = runtimes?.[name];
  if (known?.path === path) return text;
  if (known) throw new Error(`it already has a runtime named "${name}", which is not ${path}`);
  const formattingOptions = { insertSpaces: !text.includes('\n\t'), tabSize: /\n( +)"/.exec(text)?.[1]?.length ?? 2 };
  const [at, value] = runtimes ? [['runtimes', name], { path }] : [['runtimes'], { [name]: { path } }];
  return applyEdits(text, modify(text, at, value, { formattingOptions }));
}
