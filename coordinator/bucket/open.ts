import { fileURLToPath } from 'node:url';
import { SetupError } from '../../shared/errors.js';
import type { Bucket } from './bucket.js';
import { FolderBucket } from './folder.js';

export interface BucketSettings {
  /** s3://BUCKET, s3://BUCKET/PREFIX or file:///FOLDER. */
  url: string;
  /** Unset: the one that AWS's variables name, or else AWS itself. */
  endpoint?: string;
}

type Place = { folder: string } | { bucket: string; prefix: string; endpoint?: string };

/** No message repeats what was typed, which may hold a secret. */
const refuse = (why: string): SetupError => new SetupError(`--object-store ${why}`);

/** Throws a SetupError for settings that cannot work. It touches neither the network nor the disk. */
export function placeOf({ url, endpoint }: BucketSettings, env: NodeJS.ProcessEnv = process.env): Place {
  if (url.startsWith('s3://')) return { ...bucketIn(url), endpoint: endpointOf(endpoint, env) };
  if (!url.startsWith('file:')) throw refuse('takes s3://BUCKET, s3://BUCKET/PREFIX or file:///FOLDER.');
  if (endpoint) throw new SetupError('--object-store-endpoint is for an s3:// store, and this one is a folder.');
  try {
    if (/^file:\/\/\/[^?#]+$/.test(url)) return { folder: fileURLToPath(url).replace(/(?<=.)\/+$/, '') };
  } catch {
    // A stray % is refused below.
  }
  throw refuse('takes a folder by its absolute path, after three slashes, such as file:///mnt/casulo.');
}

function bucketIn(url: string): { bucket: string; prefix: string } {
  if (url.includes('@')) throw refuse('takes no credentials. Set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY.');
  const [bucket = '', ...parts] = url.slice('s3://'.length).replace(/\/$/, '').split('/');
  if (!/^[a-z\d][\w.-]{0,254}$/i.test(bucket))
    throw refuse("needs a bucket's name, as in s3://my-bucket. The service's address goes in --object-store-endpoint.");
  const prefix = parts.map((part) => `${part}/`).join('');
  if (prefix.length > 512 || !parts.every((part) => /^(?!\.\.?$)[\w.=-]+$/.test(part)))
    throw refuse('takes a prefix of at most 512 letters, digits and ._=- between single slashes.');
  return { bucket, prefix };
}

function endpointOf(flag: string | undefined, env: NodeJS.ProcessEnv): string | undefined {
  const [source, endpoint] =
    Object.entries({
      '--object-store-endpoint': flag,
      AWS_ENDPOINT_URL_S3: env.AWS_ENDPOINT_URL_S3,
      AWS_ENDPOINT_URL: env.AWS_ENDPOINT_URL,
    }).find(([, value]) => value) ?? [];
  if (!endpoint || (/^https?:\/\/[^?#@]+$/i.test(endpoint) && URL.canParse(endpoint))) return endpoint;
  throw new SetupError(`${source} takes a URL such as https://s3.example.com, with no credentials in it.`);
}

/** Contacts nothing, so a store that is away shows only in the calls. */
export async function openBucket(settings: BucketSettings): Promise<Bucket> {
  const place = placeOf(settings);
  if ('folder' in place) return new FolderBucket(place.folder);
  // The SDK is large, and an installation with no S3 store should not pay for it.
  const { S3Bucket } = await import('./s3.js');
  return new S3Bucket(place);
}
