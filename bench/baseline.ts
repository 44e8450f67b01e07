// The same work with plain dockerode, on the same image and limits.
import { docker } from '../test/harness/cluster.js';

export const BASELINE_LABEL = `casulo.bench=${process.pid}`;

export async function startContainer() {
  const container = await docker.createContainer({
    Image: 'casulo/computer:2cpu-2gb',
    Cmd: ['sleep', 'infinity'],
    User: 'user',
    Labels: Object.fromEntries([BASELINE_LABEL.split('=')]),
    HostConfig: { Memory: 2 ** 31, MemorySwap: 2 ** 31, CpuPeriod: 100_000, CpuQuota: 200_000 },
  });
  await container.start();
  return container;
}

/** Resolves with the bytes of the stream, Docker's frame headers included. */
export async function exec(container, line, onOutput = () => {}) {
  const process = await container.exec({ Cmd: ['bash', '-c', line], AttachStdout: true, AttachStderr: true });
  let bytes = 0;
  for await (const data of await process.start({})) {
    onOutput();
    bytes += data.length;
  }
  return bytes;
}
