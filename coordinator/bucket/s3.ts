import { createHash } from 'node:crypto';
import type { Readable } from 'node:stream';
import {
  DeleteObjectCommand,
  DeleteObjectsCommand,
  GetObjectCommand,
  ListObjectsV2Command,
  type ListObjectsV2CommandOutput,
  PutObjectCommand,
  S3Client,
  S3ServiceException,
} from '@aws-sdk/client-s3';
import { getSignedUrl } from '@aws-sdk/s3-request-presigner';
import { inBatches } from '../../shared/batches.js';
import { errnoOf, messageOf, quoted } from '../../shared/errors.js';
import { type Bucket, LINK_MS, type SignedLink } from './bucket.js';
import { CALL_MS, checkedName, checkSize, inTime, prefixOf, unavailable } from './calls.js';

const DEFAULT_REGION = 'us-east-1';
/** S3 takes no more in one DeleteObjects. */
const MOST_DELETED = 1000;
/** How a service answers that has no DeleteObjects, or does not know the checksum that the SDK adds to it. */
const NO_BULK_DELETE = [400, 405, 501];

export interface S3Place {
  bucket: string;
  /** Empty, or ending in a slash. */
  prefix: string;
  endpoint?: string;
}

const md5Of = (data: Buffer | string): string => createHash('md5').update(data).digest('base64');

/** Any service that speaks S3, through AWS's SDK and with the credentials that it finds. */
export class S3Bucket implements Bucket {
  readonly url: string;
  readonly #client: S3Client;
  #deletesInBulk = true;

  constructor(private readonly place: S3Place) {
    const { bucket, prefix, endpoint } = place;
    this.url = `s3://${bucket}/${prefix}`.slice(0, -1);
    // Its notice about its own future releases would break the log's JSON lines.
    process.env.AWS_SDK_JS_NODE_VERSION_SUPPORT_WARNING_DISABLED ??= 'true';
    this.#client = new S3Client({
      endpoint,
      forcePathStyle: endpoint !== undefined,
      region: regionFor(endpoint),
      // Many services refuse the checksums that the SDK would otherwise add. All know Content-MD5.
      requestChecksumCalculation: 'WHEN_REQUIRED',
      responseChecksumValidation: 'WHEN_REQUIRED',
      requestHandler: { connectionTimeout: 5000, socketTimeout: CALL_MS / 2 },
    });
  }

  async get(name: string): Promise<Buffer | undefined> {
    const command = new GetObjectCommand(this.#object(name));
    return this.#call('read from', async (abortSignal) => {
      try {
        const { Body } = await this.#client.send(command, { abortSignal });
        const pieces: Buffer[] = [];
        let bytes = 0;
        for await (const piece of Body as Readable as AsyncIterable<Buffer>) {
          checkSize(name, (bytes += piece.length));
          pieces.push(piece);
        }
        return Buffer.concat(pieces);
      } catch (error) {
        // A missing bucket is a 404 too, and says nothing of the object.
        if (isMissing(error)) return undefined;
        throw error;
      }
    });
  }

  async put(name: string, data: Buffer): Promise<void> {
    const command = new PutObjectCommand({ ...this.#object(name), Body: data, ContentMD5: md5Of(data) });
    await this.#call('write to', (abortSignal) => this.#client.send(command, { abortSignal }));
  }

  async delete(names: string[]): Promise<void> {
    const keys = names.map((name) => this.#object(name).Key);
    for (let at = 0; at < keys.length; at += MOST_DELETED) {
      const some = keys.slice(at, at + MOST_DELETED);
      if (this.#deletesInBulk && (await this.#deleteInBulk(some))) continue;
      await inBatches(some, (key) => this.#deleteOne(key));
      // Only now is it clear that the refusal was of the bulk call, and not of every call.
      this.#deletesInBulk = false;
    }
  }

  async *list(folder: string): AsyncIterable<string> {
    for await (const { Contents = [] } of this.#pages(folder)) {
      // Consoles mark a folder with an empty object, whose name ends in a slash.
      for (const { Key } of Contents) if (Key && !Key.endsWith('/')) yield Key.slice(this.place.prefix.length);
    }
  }

  async *folders(folder: string): AsyncIterable<string> {
    for await (const { CommonPrefixes = [] } of this.#pages(folder))
      for (const { Prefix } of CommonPrefixes) if (Prefix) yield Prefix.slice(this.place.prefix.length, -1);
  }

  async sign(name: string, md5?: string): Promise<SignedLink> {
    const object = this.#object(name);
    const options = { expiresIn: LINK_MS / 1000, signableHeaders: new Set(['content-md5']) };
    // Signing is local, but credentials may have to be fetched.
    const url = await this.#call('sign a link to', () =>
      md5 === undefined
        ? getSignedUrl(this.#client, new GetObjectCommand(object), options)
        : getSignedUrl(this.#client, new PutObjectCommand({ ...object, ContentMD5: md5 }), options),
    );
    return { url, headers: md5 === undefined ? {} : { 'content-md5': md5 } };
  }

  close(): void {
    this.#client.destroy();
  }

  #object(name: string): { Bucket: string; Key: string } {
    return { Bucket: this.place.bucket, Key: this.place.prefix + checkedName(name) };
  }

  async *#pages(folder: string): AsyncIterable<ListObjectsV2CommandOutput> {
    const input = { Bucket: this.place.bucket, Prefix: this.place.prefix + prefixOf(folder), Delimiter: '/' };
    let token: string | undefined;
    do {
      const command = new ListObjectsV2Command({ ...input, ContinuationToken: token });
      const page = await this.#call('list', (abortSignal) => this.#client.send(command, { abortSignal }));
      if (page.IsTruncated && (!page.NextContinuationToken || page.NextContinuationToken === token))
        throw unavailable(this.url, 'list', 'it cut the list short, with no way to go on');
      yield page;
      token = page.IsTruncated ? page.NextContinuationToken : undefined;
    } while (token);
  }

  /** False if the service does not take the call. */
  #deleteInBulk(keys: string[]): Promise<boolean> {
    const Delete = { Objects: keys.map((Key) => ({ Key })), Quiet: true };
    const command = new DeleteObjectsCommand({ Bucket: this.place.bucket, Delete });
    // The SDK sends a CRC32 in place of the Content-MD5 that many services require.
    command.middlewareStack.add(
      (next) => (call) => {
        const request = call.request as { headers: Record<string, string>; body: string };
        request.headers['content-md5'] = md5Of(request.body);
        return next(call);
      },
      { step: 'build' },
    );
    return this.#call('delete from', async (abortSignal) => {
      const answer = await this.#client.send(command, { abortSignal }).catch((error: unknown) => {
        if (!NO_BULK_DELETE.includes(statusOf(error) ?? 0)) throw error;
      });
      // The call succeeds even when every key is refused.
      const refused = answer?.Errors?.find(({ Code }) => Code !== 'NoSuchKey');
      if (refused) throw new Error(`${refused.Code} for ${quoted(refused.Key ?? '')}: ${refused.Message}`);
      return answer !== undefined;
    });
  }

  async #deleteOne(Key: string): Promise<void> {
    const command = new DeleteObjectCommand({ Bucket: this.place.bucket, Key });
    await this.#call('delete from', (abortSignal) =>
      this.#client.send(command, { abortSignal }).catch((error: unknown) => {
        if (!isMissing(error)) throw error;
      }),
    );
  }

  #call<T>(action: string, work: (signal: AbortSignal) => Promise<T>): Promise<T> {
    return inTime(CALL_MS, work).catch((error: unknown) => {
      throw unavailable(this.url, action, causeOf(error));
    });
  }
}

/** The SDK's own search ends at the host's EC2 region, which says nothing of another service's. */
function regionFor(endpoint: string | undefined): string | (() => Promise<string>) {
  const { AWS_REGION, AWS_DEFAULT_REGION, AWS_PROFILE } = process.env;
  const named = AWS_REGION || AWS_DEFAULT_REGION;
  if (named) return named;
  if (endpoint && !AWS_PROFILE) return DEFAULT_REGION;
  let found: Promise<string> | undefined;
  return () => (found ??= new S3Client({}).config.region().catch(() => DEFAULT_REGION));
}

const isMissing = (error: unknown): boolean => error instanceof S3ServiceException && error.name === 'NoSuchKey';

/** An answer that is not S3's XML is a plain Error, with the same metadata. */
const statusOf = (error: unknown): number | undefined =>
  (error as Partial<S3ServiceException> | undefined)?.$metadata?.httpStatusCode;

function causeOf(error: unknown): string {
  if (error instanceof S3ServiceException) {
    const region = error.$response?.headers['x-amz-bucket-region'];
    if (error.name === 'NoSuchBucket') return 'the bucket does not exist';
    if (region && ['PermanentRedirect', 'AuthorizationHeaderMalformed'].includes(error.name))
      return `the bucket is in another region. Set AWS_REGION to ${region}`;
    return `${error.name} (HTTP ${statusOf(error)}): ${error.message}`;
  }
  if (error instanceof Error && error.name === 'CredentialsProviderError')
    return `no credentials were found. Set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY (${error.message})`;
  if (statusOf(error)) return `its answer (HTTP ${statusOf(error)}) is not an S3 service's. Check the endpoint`;
  // When each of a host's addresses fails, the error has a code and no message.
  return messageOf(error) || (errnoOf(error) ?? 'the connection failed');
}
