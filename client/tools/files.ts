import { isUtf8 } from 'node:buffer';
import { Mutex } from 'async-mutex';
import { z } from 'zod';
import { FileType } from '../../shared/api.js';
import { hasEscapes } from '../../shared/file-names.js';
import { formatMemory, MIB } from '../../shared/units.js';
import type { Workspace } from '../workspace.js';
import { LARGEST_PICTURE_BYTES, pictureType } from './pictures.js';
import { tool } from './tool.js';
import { trim } from './trim.js';

const LARGEST_BYTES = 8 * MIB;
const SHOWN_CHARACTERS = 40_000;
const path = z.string().describe('Relative paths start at /workspace');
const edits = new Map<string, Mutex>();

/** A model may send several edits of one file at once. One computer's edits never wait for another's. */
async function inOrder({ computerId }: Workspace, edit: () => Promise<string>): Promise<string> {
  const mutex = edits.get(computerId) ?? new Mutex();
  edits.set(computerId, mutex);
  try {
    return await mutex.runExclusive(edit);
  } finally {
    if (!mutex.isLocked()) edits.delete(computerId);
  }
}

const read = (computer: Workspace, file: string): Promise<Buffer> =>
  computer.readFile(file, { length: LARGEST_BYTES + 1 });
const isText = (bytes: Buffer): boolean => isUtf8(bytes) && !bytes.includes(0);
/** As the JSON that names it in a call, if it could not be read back from a line. */
const listed = (name: string): string => (hasEscapes(name) || /^"|\p{Cc}/u.test(name) ? JSON.stringify(name) : name);

function textOf(bytes: Buffer): string {
  if (bytes.length > LARGEST_BYTES)
    throw new Error(`The file is over ${formatMemory(LARGEST_BYTES)}. Use run_command on it.`);
  if (!isText(bytes)) throw new Error('The file is not UTF-8 text. Use run_command on it.');
  return bytes.toString();
}

export const FILE_TOOLS = {
  read_file: tool({
    description:
      'Read a text file, or see a PNG, JPEG, GIF or WebP picture. A long text comes in parts. A very long line loses its middle: use run_command for that.',
    input: { path, from_line: z.number().int().min(1).default(1) },
    readOnly: true,
    async run(computer, { path: file, from_line }) {
      const bytes = await read(computer, file);
      const mimeType = isText(bytes) ? undefined : pictureType(bytes);
      if (mimeType && bytes.length > LARGEST_PICTURE_BYTES)
        throw new Error(`The picture is over ${LARGEST_PICTURE_BYTES / MIB} MB. Make a smaller copy with run_command.`);
      if (mimeType) return [{ type: 'image', mimeType, data: bytes.toString('base64') }];
      const lines = textOf(bytes).split(/(?<=\n)/);
      let [text, next] = ['', from_line - 1];
      while (next < lines.length && text.length < SHOWN_CHARACTERS) text += trim(lines[next++] ?? '');
      if (next < lines.length) return `${text}[… it has ${lines.length} lines. Go on with from_line ${next + 1}.]`;
      return text || 'There is nothing to read there.';
    },
  }),

  write_file: tool({
    description: 'Make or replace a file, and any folders above it.',
    input: { path, text: z.string() },
    run: (computer, { path: file, text }) =>
      inOrder(computer, async () => `Wrote ${await computer.writeFile(file, text)} bytes.`),
  }),

  edit_file: tool({
    description: 'Replace one piece of a text file. old_text must be in it exactly once.',
    input: { path, old_text: z.string().min(1), new_text: z.string() },
    run: (computer, { path: file, old_text, new_text }) =>
      inOrder(computer, async () => {
        const text = textOf(await read(computer, file));
        // A model writes \n whatever the file has.
        const spell = (piece: string): string =>
          text.includes('\r\n') && !/(?<!\r)\n/.test(text) ? piece.replace(/\r?\n/g, '\r\n') : piece;
        const parts = text.split(spell(old_text));
        if (parts.length === 1) throw new Error('old_text is not in the file. Read the file again.');
        if (parts.length > 2)
          throw new Error(`old_text is in the file ${parts.length - 1} times. Give more of what is around it.`);
        if (text.indexOf(spell(old_text)) !== text.lastIndexOf(spell(old_text)))
          throw new Error('old_text is in the file at places that overlap. Give more of what is around it.');
        await computer.writeFile(file, parts.join(spell(new_text)));
        return 'Edited.';
      }),
  }),

  list_folder: tool({
    description: 'List a folder. A name in double quotes is a JSON string: keep its escapes when you use it in a path.',
    input: { path: path.default('.') },
    readOnly: true,
    async run(computer, { path: folder }) {
      const lines = (await computer.list(folder)).map(({ name, type, sizeBytes, linkTarget }) =>
        type === FileType.FOLDER
          ? `${listed(name)}/`
          : linkTarget
            ? `${listed(name)} -> ${listed(linkTarget)}`
            : `${listed(name)} (${sizeBytes} bytes)`,
      );
      return trim(lines.join('\n')) || 'The folder is empty.';
    },
  }),

  link_file: tool({
    description:
      'A link with which the person can download a file of the computer, or upload one to that path. It expires.',
    input: {
      path,
      upload: z.boolean().default(false).describe('The person is to send the file, which replaces any that is there'),
    },
    run: async (computer, { path: file, upload }) => (await computer[upload ? 'uploadLink' : 'fileLink'](file)).url,
  }),
};
