import fc from 'fast-check';
import { expect, test } from 'vitest';
import { SetupError } from '../../shared/errors.js';
import { placeOf } from './open.js';

test('a URL names a bucket and a prefix, or a folder', () => {
  expect(placeOf({ url: 's3://files' }, {})).toEqual({ bucket: 'files', prefix: '' });
  expect(placeOf({ url: 's3://files/a/b/' }, {})).toEqual({ bucket: 'files', prefix: 'a/b/' });
  expect(placeOf({ url: 'file:///mnt/my%20files/' }, {})).toEqual({ folder: '/mnt/my files' });
});

test("the flag's endpoint comes before those of the variables", () => {
  const env = { AWS_ENDPOINT_URL_S3: 'http://s3.test', AWS_ENDPOINT_URL: 'http://any.test' };
  expect(placeOf({ url: 's3://b', endpoint: 'http://flag.test' }, env)).toMatchObject({ endpoint: 'http://flag.test' });
  expect(placeOf({ url: 's3://b' }, env)).toMatchObject({ endpoint: 'http://s3.test' });
  expect(placeOf({ url: 's3://b' }, { ...env, AWS_ENDPOINT_URL_S3: '' })).toMatchObject({
    endpoint: 'http://any.test',
  });
});

test.each([
  ['s3://key:hunter2@files', undefined, 'takes no credentials'],
  ['s3://key:hun/ter2@files', undefined, 'takes no credentials'],
  ['https://key:hunter2@s3.test/files', undefined, 'takes s3://BUCKET'],
  ['/mnt/files', undefined, 'takes s3://BUCKET'],
  ['s3://', undefined, "needs a bucket's name"],
  ['s3://s3.test:9000/files', undefined, '--object-store-endpoint'],
  ['s3://files/a/../b', undefined, 'takes a prefix'],
  ['s3://files/a?secret=hunter2', undefined, 'takes a prefix'],
  ['file://files', undefined, 'absolute path'],
  ['file:files', undefined, 'absolute path'],
  ['file:///100%', undefined, 'absolute path'],
  ['file:///mnt', 'http://s3.test', 'is for an s3:// store'],
  ['s3://files', 's3.test:9000', '--object-store-endpoint takes a URL'],
  ['s3://files', 'https://key:hunter2@s3.test', 'no credentials'],
])('%s at %s is refused, and not repeated', (url, endpoint, words) => {
  expect(() => placeOf({ url, endpoint }, {})).toThrow(words);
  expect(() => placeOf({ url, endpoint }, {})).not.toThrow('ter2');
});

test('any text is a place or a SetupError', () => {
  const rest = fc.string({ unit: fc.constantFrom(...'ab/.%2F:@?# \\') });
  fc.assert(
    fc.property(fc.constantFrom('s3://', 'file://', 'file:///', ''), rest, (scheme, text) => {
      let place;
      try {
        place = placeOf({ url: scheme + text }, {});
      } catch (error) {
        return error instanceof SetupError;
      }
      return 'folder' in place ? place.folder.startsWith('/') : /^((?!\.\.?\/)[^/]+\/)*$/.test(place.prefix);
    }),
  );
});
