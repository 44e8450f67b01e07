import { expect, test } from 'vitest';
import manifest from '../package.json';
import { run } from './harness/programs.js';

const asModule = (source) => `data:text/javascript,${encodeURIComponent(source)}`;
const PRINT_EACH_LOAD = asModule(`import { writeSync } from 'node:fs';
  export const load = (url, context, next) => (writeSync(1, url + '\\n'), next(url, context));`);

test('importing the client loads no daemon code, and none of the packages that only daemons need', async () => {
  const script = `(await import('node:module')).register(${JSON.stringify(PRINT_EACH_LOAD)}); await import('casulo');`;
  const loaded = (await run(process.execPath, ['--input-type=module', '-e', script])).split('\n');
  const named = (pattern, urls) => [...new Set(urls.flatMap((url) => pattern.exec(url)?.[1] ?? []))].sort();
  const own = loaded.filter((url) => !url.includes('/node_modules/'));
  expect(named(/.*\/dist\/([^/]+)\//, own)).toEqual(['client', 'shared']);
  const packages = named(/.*\/node_modules\/((?:@[^/]+\/)?[^/]+)/, loaded);
  expect(packages.filter((name) => name in manifest.dependencies)).toEqual([
    '@bufbuild/protobuf',
    '@grpc/grpc-js',
    'async-mutex',
    'env-paths',
  ]);
});
