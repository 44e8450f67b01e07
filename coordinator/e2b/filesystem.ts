import type { MessageInitShape } from '@bufbuild/protobuf';
import type { ConnectRouter, HandlerContext } from '@connectrpc/connect';
import { FileServiceDefinition, FileType } from '../../shared/api.js';
import { systemClock } from '../../shared/clock.js';
import { CasuloError, hasReason, quoted } from '../../shared/errors.js';
import { Filesystem, type Item, type NewsSchema, type Watch } from '../../shared/generated/e2b/filesystem_pb.js';
import { MIB } from '../../shared/units.js';
import type { LocalStub } from '../api/local.js';
import { described } from '../../gateway/web/transfer.js';
import { absolute, type Entry, entryOf } from './entry.js';
import { Refusal } from './errors.js';
import { bytesOf, itemOf } from './file-items.js';
import { PolledWatches, watch } from './file-watches.js';
import { withKeepalive } from './keepalive.js';

/** A listing is one message, so all of it is in memory. */
const LISTING_BYTES = 16 * MIB;

interface Target {
  files: LocalStub<FileServiceDefinition>;
  at: { computerId: string; path: string };
  /** For a call that changes something. */
  by: Pick<Entry, 'turnId' | 'user'>;
}

function targetOf(context: HandlerContext, path: string): Target {
  const entry = entryOf(context);
  const { computerId, turnId, user } = entry;
  return {
    files: entry.api(FileServiceDefinition),
    at: { computerId, path: absolute(entry, path) },
    by: { turnId, user },
  };
}

/** An empty path would stand for the home folder. */
function named(path: string): string {
  if (!path) throw new Refusal(400, 'The path is empty.');
  return path;
}

async function describe({ files, at }: Target): Promise<{ entry: Item }> {
  return { entry: itemOf(described(await files.statFile({ ...at, details: true }))) };
}

/** Nothing can be at a path that runs through a file. */
const isMissing = (error: unknown): error is CasuloError => hasReason(error, 'FILE_NOT_FOUND', 'NOT_A_FOLDER');

function unlessMissing(error: unknown): undefined {
  if (!isMissing(error)) throw error;
  return undefined;
}

export function routeFilesystem(router: ConnectRouter): void {
  const polled = new PolledWatches(systemClock);
  router.service(Filesystem, {
    stat: ({ path }, context) =>
      describe(targetOf(context, path)).catch((error: unknown) => {
        throw isMissing(error) ? new CasuloError('FILE_NOT_FOUND', error.message) : error;
      }),

    async makeDir({ path }, context) {
      const target = targetOf(context, path);
      const { files, at, by } = target;
      const found = await files.statFile({ ...at, followLinks: true }).catch(unlessMissing);
      if (found?.file?.type === FileType.FOLDER) throw new Refusal(409, `The folder ${quoted(at.path)} exists.`);
      await files.makeFolder({ ...at, ...by });
      return describe(target);
    },

    async move({ source, destination }, context) {
      const [{ files, at, by }, to] = [targetOf(context, named(source)), targetOf(context, named(destination))];
      await files.moveFile({ ...at, ...by, target: to.at.path, overwrite: true });
      return describe(to);
    },

    async remove({ path }, context) {
      const { files, at, by } = targetOf(context, named(path));
      await files.removeFile({ ...at, turnId: by.turnId, recursive: true }).catch(unlessMissing);
      return {};
    },

    async listDir({ path, depth }, context) {
      const { files, at } = targetOf(context, path);
      const entries: Item[] = [];
      let bytes = 0;
      for await (const message of files.listFolder({ ...at, depth, details: true })) {
        for (const item of message.files.map(itemOf)) {
          if ((bytes += bytesOf(item)) > LISTING_BYTES)
            throw new Refusal(
              400,
              `The listing is over ${LISTING_BYTES / MIB} MiB. List fewer levels, or a smaller folder.`,
            );
          entries.push(item);
        }
      }
      return { entries };
    },

    watchDir: (request, context) =>
      withKeepalive(context, news(entryOf(context), request), { event: { case: 'keepalive', value: {} } }),

    createWatcher: async (request, context) => ({ watcherId: await polled.create(entryOf(context), request) }),
    getWatcherEvents: async ({ watcherId }, context) => ({ events: await polled.poll(entryOf(context), watcherId) }),
    removeWatcher({ watcherId }, context) {
      polled.remove(entryOf(context).computerId, watcherId);
      return {};
    },
  });
}

async function* news(entry: Entry, request: Watch): AsyncGenerator<MessageInitShape<typeof NewsSchema>> {
  const changes = await watch(entry, request);
  yield { event: { case: 'start', value: {} } };
  for await (const value of changes) yield { event: { case: 'filesystem', value } };
}
