import { Mutex } from 'async-mutex';
import { CasuloError } from '../../shared/errors.js';
import {
  Done,
  type ImageJob,
  Saved,
  type SaveJob,
  type SaveServiceDefinition,
  type TransferRequest,
} from '../../shared/node-protocol.js';
import type { Handlers } from '../../shared/rpc/serve.js';
import { firstAndRest } from '../../shared/rpc/streams.js';
import type { Computer } from '../computers/computer.js';
import type { Computers } from '../computers/computers.js';
import { saveHistory, type Source } from '../history/saving.js';
import { imagesOf } from '../history/transfer.js';
import type { Host } from '../host.js';
import { JobStream } from './job-stream.js';

const NOTHING = Saved.fromPartial({});

/** This node's side of the jobs that put files in the object store, or get them from it. */
export function saveService(host: Host, computers: Computers): Handlers<SaveServiceDefinition> {
  /** A save that the coordinator has given up may take a moment to end. */
  const saving = new WeakMap<Computer, Mutex>();

  function save(request: SaveJob, job: JobStream): Promise<Partial<Done>> {
    const computer = computers.get(request.computerId);
    const { worker } = computer;
    const lock = saving.get(computer) ?? new Mutex();
    saving.set(computer, lock);
    return lock.runExclusive(async () => {
      job.signal.throwIfAborted();
      const known = computers.find(request.knownComputerId)?.worker;
      const source: Source = {
        journal: worker.journal,
        keeper: worker.keeper,
        pin: (pin) => worker.ask({ to: 'pin', pin }),
        knownHistory: known?.record.image ? known.keeper.history : undefined,
      };
      let sentBytes = 0;
      const shelf = await saveHistory(host, source, request, job, (name, written) => {
        job.needs(name, written.objects);
        sentBytes += written.sentBytes;
      });
      return { shelf, sentBytes };
    });
  }

  async function saveImage(
    { computerId, imageKey, saved = NOTHING }: ImageJob,
    job: JobStream,
  ): Promise<Partial<Done>> {
    const image = (await imagesOf(host, computers.get(computerId).worker)).get(imageKey);
    if (!image) throw new CasuloError('UNAVAILABLE', 'The computer no longer stands on that image.');
    const written = await host.saves.saveImage(image, saved, job);
    job.needs(saved.name, written.objects);
    return { sentBytes: written.sentBytes, privateImage: written.private };
  }

  async function run(content: TransferRequest['content'], job: JobStream): Promise<Partial<Done> | void> {
    switch (content?.$case) {
      case 'save':
        return save(content.value, job);
      case 'load': {
        const request = content.value;
        return computers.arriving(request).worker.ask({ to: 'arrive', by: { do: 'load snapshots', request, job } });
      }
      case 'saveImage':
        return saveImage(content.value, job);
      case 'loadImage':
        return host.saves.loadImage(content.value.imageKey, content.value.saved ?? NOTHING, job);
      case 'check':
        return host.saves.check(content.value, job);
      case 'link':
      case undefined:
        throw new CasuloError('INVALID_ARGUMENT', 'The stream must begin with a job.');
    }
  }

  return {
    async *transfer(requests, signal) {
      const [first, rest] = await firstAndRest(requests);
      const job = new JobStream(rest, signal);
      yield* job.carry(run(first?.content, job).then((done) => ({ ...Done.fromPartial({}), ...done })));
    },
  };
}
