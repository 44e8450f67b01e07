import { expect, test } from 'vitest';
import { ask } from './calls.js';

test.each([
  ['Cannot unpause container a: connection error: desc = "transport: Error while dialing"', 'NODE_UNAVAILABLE'],
  ['grpc: the client connection is closing: context canceled', 'NODE_UNAVAILABLE'],
  ['OCI runtime create failed: exec: "/usr/bin/tini": no such file or directory', 'COMPUTER_FAILED'],
])('a status 500 that says %s is %s', async (message, reason) => {
  await expect(ask(Promise.reject(Object.assign(new Error(message), { statusCode: 500 })))).rejects.toMatchObject({
    reason,
  });
});
