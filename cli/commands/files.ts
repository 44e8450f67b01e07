import { CreateFileLinkResponse, FileInfo, FileChange, FileType } from '../../shared/api.js';
import { SetupError } from '../../shared/errors.js';
import { word } from '../../shared/word.js';
import { type ConversationFlags, withComputer } from '../connect.js';
import { note, printable, say, sayJson, sayTable } from '../output.js';
import { typedName } from '../shell-quote.js';
import { untilStopped } from '../signals.js';

type Flags = ConversationFlags & { json?: boolean; recursive?: boolean };

export function ls(conversationId: string, path: string | undefined, flags: Flags): Promise<void> {
  return withComputer(conversationId, flags, async (computer) => {
    const isFolder =
      !path || (await computer.stat(path, { followLinks: true }).catch(() => undefined))?.type === FileType.FOLDER;
    const files = isFolder ? await computer.list(path) : [await computer.stat(path)];
    if (flags.json) return sayJson(files.map((file) => FileInfo.toJSON(file)));
    sayTable(
      ['MODE', 'BYTES', 'MODIFIED', 'NAME'],
      files.map(({ name, type, mode, sizeBytes, modifyTime, linkTarget }) => [
        mode.toString(8).padStart(4, '0'),
        type === FileType.FILE ? String(sizeBytes) : '-',
        modifyTime?.toLocaleString('sv').slice(0, 16) ?? '',
        `${typedName(name)}${type === FileType.FOLDER ? '/' : ''}${linkTarget && ` -> ${typedName(linkTarget)}`}`,
      ]),
    );
  });
}

export function mkdir(conversationId: string, path: string, flags: Flags): Promise<void> {
  return withComputer(conversationId, flags, (computer) => computer.makeFolder(path));
}

export function mv(
  conversationId: string,
  path: string,
  target: string,
  flags: Flags & { overwrite?: boolean },
): Promise<void> {
  return withComputer(conversationId, flags, (computer) => computer.move(path, target, { overwrite: flags.overwrite }));
}

export function rm(conversationId: string, path: string, flags: Flags): Promise<void> {
  return withComputer(conversationId, flags, (computer) => computer.remove(path, { recursive: flags.recursive }));
}

export function chmod(conversationId: string, mode: string, path: string, flags: Flags): Promise<void> {
  if (!/^[0-7]{3,4}$/.test(mode)) throw new SetupError('Give the mode in octal, such as 644 or 0755.');
  return withComputer(conversationId, flags, (computer) => computer.setMode(path, parseInt(mode, 8)));
}

export function link(
  conversationId: string,
  path: string,
  flags: Flags & { upload?: boolean; lifetime?: number; maxSize?: number },
): Promise<void> {
  const { upload, lifetime: lifetimeMs, maxSize } = flags;
  if (maxSize !== undefined && !upload) throw new SetupError('--max-size is for an upload. Give --upload too.');
  return withComputer(conversationId, flags, async (computer) => {
    const made = await (upload
      ? computer.uploadLink(path, { lifetimeMs, maxBytes: maxSize || undefined })
      : computer.fileLink(path, { lifetimeMs }));
    if (flags.json) sayJson(CreateFileLinkResponse.toJSON(made));
    else say(made.url);
  });
}

export function watch(
  conversationId: string,
  path: string | undefined,
  flags: Flags & { ignore?: string[] },
): Promise<void> {
  return withComputer(conversationId, flags, async (computer) => {
    const messages = await computer.watchFolder(path, {
      recursive: flags.recursive,
      ignoreNames: flags.ignore,
      signal: untilStopped(),
    });
    note('watching; Ctrl-C stops');
    for await (const { changes, overflowed } of messages) {
      if (overflowed) note('some changes were missed');
      for (const change of changes) {
        say(
          flags.json
            ? JSON.stringify(FileChange.toJSON(change))
            : `${word(change.kind).padEnd(8)}  ${printable(typedName(change.path))}`,
        );
      }
    }
  });
}
