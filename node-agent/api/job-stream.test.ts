import { once } from 'node:events';
import { PassThrough } from 'node:stream';
import { expect, test } from 'vitest';
import { JobStream } from './job-stream.js';

/** The work fails while a response is being sent. */
async function nextAfter(fail) {
  const requests = new PassThrough({ objectMode: true });
  const job = new JobStream(requests, new AbortController().signal);
  let reject;
  const work = new Promise((_, own) => (reject = own));
  const responses = job.carry(work);
  job.progress(1, 2);
  await responses.next();
  reject(await fail(requests, job.signal));
  await work.catch(() => {});
  return responses.next();
}

test("the work's failure is the call's", async () => {
  await expect(nextAfter(() => new Error('the disk is gone'))).rejects.toThrow('the disk is gone');
});

test('work that stops because the coordinator ended the job is no failure', async () => {
  const end = async (requests, signal) => {
    requests.end();
    await once(signal, 'abort');
    return signal.reason;
  };
  expect(await nextAfter(end)).toEqual({ done: true, value: undefined });
});
