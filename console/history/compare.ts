// What a turn did to one file, as lines or else in words.
import { structuredPatch, type StructuredPatch, type StructuredPatchHunk } from 'diff';
import { ChangeKind, type CheckpointRef, type PathChange } from '../../shared/api.js';
import { nameFromBytes } from '../../shared/file-names.js';
import { MIB } from '../../shared/units.js';
import { api } from '../api.js';
import { Refused } from '../connection.js';
import { counted, formatSize } from '../text.js';

const COMPARED_BYTES = MIB;
const COMPARE_MS = 5000;
const SHOWN_LINES = 2000;
const SHOWN_CHARACTERS = 2000;
const CONTEXT_LINES = 3;
/** How a read fails where there was a folder, a special file, or a link that led to no file. */
const NO_FILE = ['NOT_A_FILE', 'FILE_NOT_FOUND', 'NOT_A_FOLDER'];

export interface Line {
  sign: string;
  oldNumber?: number;
  newNumber?: number;
  text: string;
  /** About what cannot be seen in it. */
  remarks: string[];
}

export interface Comparison {
  hunks: Line[][];
  notes: string[];
}

const inWords = (note: string): Comparison => ({ hunks: [], notes: [note] });

/** Reads one byte more than is compared, to tell a file that is too large. */
async function read(checkpoint: Partial<CheckpointRef>, path: string, signal: AbortSignal): Promise<Uint8Array> {
  const [request, parts] = [{ checkpoint, path, length: COMPARED_BYTES + 1 }, [] as Uint8Array<ArrayBuffer>[]];
  for await (const { data } of api.checkpoints.readCheckpointFile(request, { signal }))
    parts.push(new Uint8Array(data));
  return new Uint8Array(await new Blob(parts).arrayBuffer());
}

function linesOf({ oldStart, newStart, lines }: StructuredPatchHunk, most: number, markCrlf: boolean): Line[] {
  return lines.slice(0, most).flatMap((line, at) => {
    const sign = line.charAt(0);
    if (sign === '\\') return [];
    const unended = lines[at + 1]?.startsWith('\\');
    const crlf = !unended && line.endsWith('\r');
    const text = line.slice(1, crlf ? -1 : undefined);
    const remarks = [
      text.length > SHOWN_CHARACTERS && `and ${counted(text.length - SHOWN_CHARACTERS, 'more character')}`,
      crlf && markCrlf && 'CRLF',
      unended && 'no newline at the end',
    ].filter((remark) => typeof remark === 'string');
    const [oldNumber, newNumber] = [sign === '+' ? undefined : oldStart++, sign === '-' ? undefined : newStart++];
    return { sign, oldNumber, newNumber, text: text.slice(0, SHOWN_CHARACTERS), remarks };
  });
}

async function compareText(before: string, after: string): Promise<Comparison> {
  const [hasCrlf, hasLf] = [/\r\n/, /(?<!\r)\n/];
  if (before.replaceAll('\r\n', '\n') === after.replaceAll('\r\n', '\n')) {
    if (!hasCrlf.test(before) && !hasLf.test(after)) return inWords('Only its line endings changed, from LF to CRLF.');
    if (!hasLf.test(before) && !hasCrlf.test(after)) return inWords('Only its line endings changed, from CRLF to LF.');
  }
  // With a callback it works in small steps, so the page keeps answering.
  const patch = await new Promise<StructuredPatch | undefined>((callback) =>
    structuredPatch('', '', before, after, '', '', { context: CONTEXT_LINES, timeout: COMPARE_MS, callback }),
  );
  if (!patch) return inWords('Too many of its lines changed to compare them here.');
  const mixedEndings = [hasCrlf, hasLf].every((ending) => ending.test(before) || ending.test(after));
  const hunks: Line[][] = [];
  let [shown, all] = [0, 0];
  for (const hunk of patch.hunks) {
    all += hunk.lines.filter((line) => !line.startsWith('\\')).length;
    if (shown === SHOWN_LINES) continue;
    const lines = linesOf(hunk, SHOWN_LINES - shown, mixedEndings);
    hunks.push(lines);
    shown += lines.length;
  }
  return { hunks, notes: all > shown ? [`The diff goes on for ${counted(all - shown, 'more line')}.`] : [] };
}

export async function compare(turnId: string, change: PathChange, signal: AbortSignal): Promise<Comparison> {
  const { path, kind, sizeBytes } = change;
  const limit = `Files of more than ${formatSize(COMPARED_BYTES)} are not compared.`;
  if (sizeBytes > COMPARED_BYTES) return inWords(limit);
  const unlessNoFile = (error: unknown): undefined => {
    if (kind !== ChangeKind.MODIFIED || !(error instanceof Refused && NO_FILE.includes(error.reason))) throw error;
  };
  const [before, after] = await Promise.all([
    kind === ChangeKind.CREATED ? undefined : read({ beforeTurn: turnId }, path, signal).catch(unlessNoFile),
    kind === ChangeKind.REMOVED ? undefined : read({ afterTurn: turnId }, path, signal),
  ]);
  if (before && before.length > COMPARED_BYTES) return inWords(`It was larger before this turn. ${limit}`);
  if (before && before.length === after?.length && before.every((byte, at) => byte === after[at]))
    return inWords('Its contents are the same. Its mode, owner or attributes changed, or it replaced a link.');
  if (before?.includes(0) || after?.includes(0)) {
    const sizes =
      before && after ? ` It had ${counted(before.length, 'byte')}, and has ${after.length.toLocaleString('en')}.` : '';
    return inWords(`It is a binary file, so it has no lines to show.${sizes}`);
  }
  // As in a name, a byte that is not UTF-8 gets an escape of its own, so two that differ never look the same.
  const [oldText, newText] = [before ? nameFromBytes(before) : '', after ? nameFromBytes(after) : ''];
  const comparison = oldText || newText ? await compareText(oldText, newText) : inWords('The file is empty.');
  if (kind === ChangeKind.MODIFIED && !before) comparison.notes.push('It replaced a folder, a link or a special file.');
  return comparison;
}
