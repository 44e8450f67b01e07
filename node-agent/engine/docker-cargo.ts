import { Readable } from 'node:stream';
import type Docker from 'dockerode';
import { imageOf } from '../../images/labels.js';
import { followEngine } from '../../images/progress.js';
import { CasuloError, messageOf } from '../../shared/errors.js';
import { SIZES } from '../../shared/sizes.js';
import { sha256 } from '../../shared/tokens.js';
import { ask, askUnless, CONFLICT, NOT_FOUND } from './calls.js';
import type { Bytes, Cargo } from './cargo.js';
import { nameOf } from './docker.js';
import { compare, pack, packForCheck, unpack } from './layer.js';
import { untagged } from './untagged.js';

/** Where an image that came with a computer is kept, tagged with its key. */
const INHERITED = 'casulo/inherited';
const SAVE_TIMEOUT_MS = 30 * 60_000;

export class DockerCargo implements Cargo {
  constructor(private readonly docker: Docker) {}

  async imageKeyOf(computerId: string): Promise<string> {
    const key = await this.keyOf((await this.inspect(computerId)).Image);
    if (key) return key;
    throw new CasuloError('MOVE_FAILED', "The computer's image is no longer on its node.");
  }

  async findImage(key: string): Promise<string | undefined> {
    for (const name of [`${INHERITED}:${checked(key)}`, ...SIZES.map((size) => imageOf(size.name))]) {
      if ((await this.keyOf(name)) === key) return name;
    }
    return undefined;
  }

  async *sendImage(computerId: string, signal: AbortSignal): Bytes {
    const { Image } = await this.inspect(computerId);
    // By id, so that the archive names no tag. The engine may write it all to disk before it answers.
    const archive = (await ask(this.docker.getImage(Image).get(), SAVE_TIMEOUT_MS)) as Readable;
    signal.addEventListener('abort', () => archive.destroy());
    try {
      if (!signal.aborted) yield* archive as AsyncIterable<Buffer>;
    } catch (error) {
      throw new CasuloError(
        'NODE_UNAVAILABLE',
        `The node's Docker engine stopped sending the image (${messageOf(error)}).`,
      );
    } finally {
      archive.destroy();
    }
  }

  async receiveImage(key: string, archive: Bytes, signal: AbortSignal): Promise<void> {
    let id = '';
    const progress = {
      step: () => undefined,
      detail: (line: string) => (id = /sha256:[\da-f]{64}/.exec(line)?.[0] ?? id),
    };
    const input = Readable.from(untagged(archive), { objectMode: false });
    // The engine's client would wait for ever on a stream that broke.
    const broke = new AbortController();
    signal.addEventListener('abort', () => broke.abort());
    input.on('error', (error) => broke.abort(error));
    try {
      await followEngine(await this.docker.loadImage(input, { quiet: true, abortSignal: broke.signal }), progress);
    } catch (error) {
      if (broke.signal.reason instanceof CasuloError) throw broke.signal.reason;
      throw new CasuloError(
        'MOVE_FAILED',
        `The computer's image could not be loaded: ${messageOf(error).slice(0, 500)}`,
      );
    }
    if (!id || (await this.keyOf(id)) !== key)
      throw new CasuloError('MOVE_FAILED', 'The image that arrived is not the one that was sent.');
    await ask(this.docker.getImage(id).tag({ repo: INHERITED, tag: checked(key) }));
  }

  async releaseImage(key: string): Promise<void> {
    await askUnless([NOT_FOUND, CONFLICT], this.docker.getImage(`${INHERITED}:${checked(key)}`).remove());
  }

  readonly sendFiles = pack;
  readonly receiveFiles = unpack;
  readonly sendCheck = packForCheck;
  readonly compareFiles = compare;

  private inspect(computerId: string): Promise<Docker.ContainerInspectInfo> {
    return ask(this.docker.getContainer(nameOf(computerId)).inspect());
  }

  /** Image ids differ between Docker's two image stores. Layers' hashes do not. */
  private async keyOf(image: string): Promise<string | undefined> {
    const found = await askUnless([NOT_FOUND], this.docker.getImage(image).inspect());
    return found && sha256(String(found.RootFS.Layers)).slice(0, 32);
  }
}

function checked(key: string): string {
  if (/^[\da-f]{32}$/.test(key)) return key;
  throw new CasuloError('INVALID_ARGUMENT', 'The image key is not 32 hex digits.');
}
