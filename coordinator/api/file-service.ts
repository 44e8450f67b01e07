import type { FileServiceDefinition, WriteFileRequest } from '../../shared/api.js';
import { CasuloError, quoted } from '../../shared/errors.js';
import type { Handlers } from '../../shared/rpc/serve.js';
import { cancelled } from '../../shared/rpc/status.js';
import { firstAndRest } from '../../shared/rpc/streams.js';
import type { Computer } from '../computers/computer.js';
import type { Core } from '../core.js';
import type { NodeLink } from '../nodes/node.js';
import { checkOptionalPath, checkOptionalText, checkPath, checkText, invalid } from '../checks.js';
import type { Caller } from './gate.js';

/** Linux allows no longer name, and ext4 keeps all of a file's attributes in one block. */
const ATTRIBUTES = { nameBytes: 255, bytes: 4096 };

type InTenant = Pick<Caller, 'tenant'>;

interface Target {
  computerId: string;
  path: string;
  mode?: number | undefined;
  user?: string;
  attributes?: Record<string, string>;
  details?: boolean;
  describe?: boolean;
  depth?: number;
}

export function fileService({ turns, registry, access }: Core): Handlers<FileServiceDefinition, InTenant> {
  /** Once a computer's guest is recent, so is each later one on the same node. */
  const recent = new WeakMap<Computer, NodeLink>();

  /** An older node agent or guest drops the fields that it does not know. It gives no `version` either. */
  async function filesFor(request: Target, link: NodeLink): Promise<NodeLink['files']> {
    const { computerId, user, attributes = {}, details, describe, depth = 0 } = request;
    const needed = user || details || describe || depth > 1 || Object.keys(attributes).length > 0;
    const computer = needed && registry.find(computerId);
    if (!needed || (computer && recent.get(computer) === link)) return link.files;
    if (!(await link.files.statFile({ computerId, path: '/' })).file?.version) throw tooOldForDetails();
    if (computer) recent.set(computer, link);
    return link.files;
  }

  /** The coordinator adds the message that completes the write, so a broken stream never completes one. */
  async function* relayWrite(
    { tenant }: InTenant,
    first: WriteFileRequest,
    rest: AsyncIterable<WriteFileRequest>,
    signal: AbortSignal,
  ): AsyncGenerator<Partial<WriteFileRequest>> {
    const { computerId, path, turnId, mode, user, attributes } = first;
    let { more } = first;
    yield { computerId, path, mode, user, attributes, more: true };
    yield { data: first.data, more: true };
    for await (const message of rest) {
      if (!more)
        throw invalid(
          'A message followed one without more, so nothing changed. Set more on every message but the last.',
        );
      if (turnId) await turns.signalWork(tenant, turnId, computerId);
      more = message.more;
      yield more ? message : { data: message.data, more: true };
    }
    // A cancelled stream may end as a whole one does, so only `more` tells them apart.
    if (more)
      throw new CasuloError('WRITE_INCOMPLETE', 'The stream ended before its last message, so nothing changed.');
    if (signal.aborted) throw cancelled();
    if (turnId) await turns.signalWork(tenant, turnId, computerId);
    yield { more: false };
  }

  /** A change may name a turn, which must then be busy. */
  async function call<T>(
    { tenant }: InTenant,
    request: Target & { turnId?: string },
    step: (files: NodeLink['files']) => Promise<T>,
  ): Promise<T> {
    const { computerId, turnId = '' } = checkFile(request);
    checkOptionalText('turn_id', turnId);
    const turn = turnId ? await turns.signalWork(tenant, turnId, computerId) : undefined;
    return access.change(computerId, async (link) => step(await filesFor(request, link)), turn);
  }

  /** A transfer keeps the computer awake while it lasts. A watch only wakes it. */
  async function* stream<T>(
    request: Target,
    kind: 'transfer' | 'watch',
    open: (files: NodeLink['files']) => AsyncIterable<T>,
  ): AsyncGenerator<T> {
    const computer = await registry.usable(checkFile(request).computerId);
    const release = access.hold(computer);
    try {
      for await (const message of open(await filesFor(request, await access.wake(computer)))) {
        if (kind === 'watch') release();
        yield message;
      }
    } finally {
      release();
    }
  }

  const orWorkspace = <T extends Target>(request: T): T => ({ ...request, path: request.path || '.' });

  return {
    readFile: (request, signal) => stream(request, 'transfer', (files) => files.readFile(request, { signal })),
    listFolder: (request, signal) =>
      stream(orWorkspace(request), 'transfer', (files) => files.listFolder(request, { signal })),

    watchFolder(request, signal) {
      checkOptionalPath('ignore_names', request.ignoreNames.join('/'));
      return stream(orWorkspace(request), 'watch', (files) => files.watchFolder(request, { signal }));
    },

    async writeFile(messages, signal, caller) {
      const [first, rest] = await firstAndRest(messages);
      if (!first) throw invalid('The stream had no message. Its first names the computer and the path.');
      return call(caller, first, (files) => files.writeFile(relayWrite(caller, first, rest, signal), { signal }));
    },

    statFile: (request, signal) =>
      access.call(checkFile(request).computerId, async (link) =>
        (await filesFor(request, link)).statFile(request, { signal }),
      ),
    makeFolder: (request, signal, caller) => call(caller, request, (files) => files.makeFolder(request, { signal })),
    setFileMode: (request, signal, caller) => call(caller, request, (files) => files.setFileMode(request, { signal })),

    // These two last for as long as the folder takes.
    removeFile: (request, signal, caller) =>
      call(caller, request, (files) => files.removeFile(request, { signal, timeoutMs: Infinity })),
    moveFile(request, signal, caller) {
      checkPath('target', request.target);
      return call(caller, request, (files) => files.moveFile(request, { signal, timeoutMs: Infinity }));
    },
  };
}

export function tooOldForDetails(): CasuloError {
  return new CasuloError(
    'UNSUPPORTED',
    'This computer cannot do that with its files until its node agent is upgraded and it has started again.',
  );
}

function checkFile<T extends Target>(request: T): T {
  checkText('computer_id', request.computerId);
  checkPath('path', request.path);
  if ((request.mode ?? 0) > 0o7777) throw invalid(`mode is ${request.mode}. Give permission bits, such as 0o644.`);
  if (request.user && !['user', 'root'].includes(request.user))
    throw invalid(`There is no user ${quoted(request.user)}. Give "user" or "root".`);
  checkAttributes(request.attributes ?? {});
  return request;
}

function checkAttributes(attributes: Record<string, string>): void {
  let bytes = 0;
  for (const [name, value] of Object.entries(attributes)) {
    if (!/^user\../s.test(name)) throw invalid(`The attribute ${quoted(name)} needs a name such as "user.author".`);
    checkText(`The name of the attribute ${quoted(name)}`, name, ATTRIBUTES.nameBytes);
    bytes += Buffer.byteLength(name + value);
  }
  if (bytes > ATTRIBUTES.bytes)
    throw invalid(`The file's attributes have ${bytes} bytes, and the limit is ${ATTRIBUTES.bytes}.`);
}
