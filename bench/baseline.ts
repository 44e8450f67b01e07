// The same work with plain dockerode, on the same image and limits.
import { readFileSync } from 'node:fs';
import { shellQuote } from '../cli/shell-quote.js';
import { docker } from '../test/harness/cluster.js';

export const BASELINE_LABEL = `casulo.bench=${process.pid}`;

const script = (name) =>
  `bash -c ${shellQuote(readFileSync(`images/guest/bin/${name}`, 'utf8'))} ${name} 1280 800 &>/dev/null &`;

/** The same programs with the same flags. Prints once Chromium's debugging port lists a page. */
export const START_BROWSER = `${script('screen')}
${script('browser')}
port=~/.config/casulo-browser/DevToolsActivePort
until [ -s $port ]; do sleep 0.025; done
until curl -s "127.0.0.1:$(head -n 1 $port)/json/list" | grep -q '"page"'; do sleep 0.025; done
echo ready`;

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
