import { execFile } from 'node:child_process';
import { stat } from 'node:fs/promises';
import { setTimeout as sleep } from 'node:timers/promises';
import { promisify } from 'node:util';
import { CasuloError, quoted } from '../../../shared/errors.js';
import { absolute, account } from '../account.js';
import { explain } from '../files/errors.js';
import type { DevTools } from './devtools.js';
import { closeDialogs } from './windows.js';

const FRAME_MS = 3000;
const PICKER_MS = 10_000;
const DESCRIBE = `function () { return { file: this.type === 'file', many: this.multiple, folder: this.webkitdirectory }; }`;

/** A selector of a file input, or a click that opens a file picker. */
export type Way = string | (() => Promise<void>);

interface Element {
  session: string;
  objectId: string;
}

const invalid = (message: string): CasuloError => new CasuloError('INVALID_ARGUMENT', message);

/** Gives the page in front files of the computer, as if a person had picked them. */
export async function upload(devTools: DevTools, paths: string[], way: Way): Promise<void> {
  const files = paths.map(absolute);
  const folders = await countFolders(files);
  await closeDialogs();
  const [page = ''] = await devTools.pages();

  async function give({ session, objectId }: Element): Promise<void> {
    const { result } = await devTools.call<{ result: { value: Record<'file' | 'many' | 'folder', boolean> } }>(
      'Runtime.callFunctionOn',
      { objectId, functionDeclaration: DESCRIBE, returnByValue: true },
      session,
    );
    const takes = result.value;
    if (!takes.file) throw invalid('That element is no file input. Give the point that opens the file picker instead.');
    if (takes.folder && (folders !== 1 || files.length > 1)) throw invalid('The page asks for one folder.');
    if (!takes.folder && folders > 0) throw invalid('The page asks for files, not for a folder.');
    if (!takes.many && files.length > 1) throw invalid('The page asks for only one file.');
    await devTools.call('DOM.setFileInputFiles', { objectId, files }, session);
  }

  if (typeof way === 'string')
    return devTools.inPage(page, async (session) => give(await find(devTools, session, way)));
  // A frame from another site is a target of its own.
  const { targetInfos } = await devTools.call<{ targetInfos: { targetId: string }[] }>('Target.getTargets', {
    filter: [{ type: 'iframe' }],
  });
  const attached = await Promise.allSettled(
    [page, ...targetInfos.map(({ targetId }) => targetId)].map((target) => devTools.attach(target)),
  );
  const sessions = attached.flatMap((result) => (result.status === 'fulfilled' ? result.value : []));
  try {
    await give(await intercept(devTools, sessions, way));
  } finally {
    await Promise.all(sessions.map((session) => devTools.detach(session)));
  }
}

/** Chromium takes any path, and the page would learn of a bad one only when it sends its form. */
async function countFolders(files: string[]): Promise<number> {
  let folders = 0;
  for (const file of files) {
    const found = await stat(file).catch((error: unknown) => Promise.reject(explain(error, file) as Error));
    if (found.isDirectory()) folders++;
    else if (!found.isFile()) throw new CasuloError('NOT_A_FILE', `${quoted(file)} is not a regular file.`);
  }
  const asUser = [`--reuid=${account.uid}`, `--regid=${account.gid}`, '--init-groups'];
  const check = 'for file; do [[ -r $file ]] || exec printf %s "$file"; done';
  const { stdout } = await promisify(execFile)('/usr/bin/setpriv', [
    ...asUser,
    '/bin/bash',
    '-c',
    check,
    '-',
    ...files,
  ]);
  if (stdout) throw new CasuloError('PERMISSION_DENIED', `The browser's account cannot read ${quoted(stdout)}.`);
  return folders;
}

async function find(devTools: DevTools, session: string, selector: string): Promise<Element> {
  const expression = `((all) => all.length === 1 ? all[0] : all.length)(document.querySelectorAll(${JSON.stringify(selector)}))`;
  const { result, exceptionDetails } = await devTools.call<{
    result: { objectId?: string; value?: number };
    exceptionDetails?: object;
  }>('Runtime.evaluate', { expression }, session);
  if (exceptionDetails) throw invalid(`${quoted(selector)} is no CSS selector.`);
  if (result.objectId) return { session, objectId: result.objectId };
  throw invalid(
    `${quoted(selector)} matches ${result.value} elements of the page. Give a selector of one, or the point that opens the file picker.`,
  );
}

/** The input that the click asks to fill. No picker is shown. */
async function intercept(devTools: DevTools, sessions: string[], click: () => Promise<void>): Promise<Element> {
  await Promise.allSettled(
    sessions.flatMap((session) => [
      devTools.call('Page.enable', {}, session, FRAME_MS),
      devTools.call('Page.setInterceptFileChooserDialog', { enabled: true }, session, FRAME_MS),
    ]),
  );
  const over = new AbortController();
  try {
    const opened = new Promise<{ backendNodeId?: number; session: string }>((resolve) =>
      devTools.on<object>(
        'Page.fileChooserOpened',
        (params, session = '') => resolve({ ...params, session }),
        over.signal,
      ),
    );
    await click();
    const picker = await Promise.race([opened, sleep(PICKER_MS, undefined, { signal: over.signal })]);
    if (!picker) throw invalid('The click at that point opened no file picker.');
    const { backendNodeId, session } = picker;
    if (!backendNodeId) throw invalid('This page has no file input. Click, and choose the file in its picker.');
    const { object } = await devTools.call<{ object: { objectId: string } }>(
      'DOM.resolveNode',
      { backendNodeId },
      session,
    );
    return { session, objectId: object.objectId };
  } finally {
    over.abort();
  }
}
