import assert from 'node:assert/strict';
import { execFileSync } from 'node:child_process';
import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { after, describe, test } from 'node:test';
import { Casulo, subscribeToEvents } from 'casulo';
import { Cluster, scratchFolder } from '../../harness/cluster.js';
import { startCasulo, toFlags } from '../../harness/programs.js';
import { readUntil, until as untilWithin } from '../../harness/wait.js';
import { machineIsRight } from './machine.js';

export const MIB = 2 ** 20;
export const HOG = `python3 -c "b'x' * (700 << 20)"`;

// Emulation is some twenty times slower than the host.
const WAIT_MS = 120_000;
const CHECK_MS = 600_000;

export const until = (what, probe) => untilWithin(what, probe, WAIT_MS);
export const run = (program, ...args) => execFileSync(program, args, { encoding: 'utf8', timeout: WAIT_MS });

/** Starts a process whose state is only in memory. Returns a function that asks it for its next number, from 1 up. */
export async function startCounter(turn) {
  const loop = 'mkfifo ask answer; echo ready; for ((n = 1; ; n++)); do read -r <ask; echo $n >answer; done';
  const counter = await turn.spawn(loop, { background: true });
  await readUntil(counter, 'ready');
  counter.detach();
  return async (workspace) => Number((await workspace.exec('echo >ask; cat answer', { timeoutMs: WAIT_MS })).stdout);
}

/** One `casulo up`, with the cluster's ways of looking at it. */
class Installation extends Cluster {
  dataDir = scratchFolder();
  #logs = [];
  #listening;

  constructor(settings) {
    super();
    this.settings = { nodeMemory: '16gb', warm: 0, guestTimeout: '3m', ...settings };
  }

  async up() {
    this.program = startCasulo(['up', ...toFlags({ dataDir: this.dataDir, ...this.settings })]);
    this.#logs.push(this.program);
    await this.program.says('is ready', WAIT_MS);
    this.casulo ??= new Casulo({ dataDir: this.dataDir });
    this.api = this.casulo.api;
    const { natsUrl, natsToken } = JSON.parse(readFileSync(join(this.dataDir, 'connection.json'), 'utf8'));
    this.#listening = new AbortController();
    const stream = await subscribeToEvents({ natsUrl, natsToken, since: new Date(0), signal: this.#listening.signal });
    this.events = [];
    this.heard = (async () => {
      for await (const event of stream) this.events.push(event);
    })();
  }

  /** Ends the daemons, and keeps the computers and the client. */
  async kill(signal = 'SIGKILL') {
    this.#listening?.abort();
    await this.heard;
    await this.program?.stop(signal);
  }

  async smallTurn() {
    const conversation = await this.conversationOf({ size: '1cpu-512mb' });
    return Object.assign(await this.casulo.beginTurn(conversation), { conversation });
  }

  /** Reads a file of the computer's cgroup, where the systemd driver puts it. */
  async cgroup(computerId) {
    const { id } = await this.container(computerId);
    return (name) => readFileSync(`/sys/fs/cgroup/system.slice/docker-${id}.scope/${name}`, 'utf8').trim();
  }

  async discardAll() {
    const { computers } = await this.api.computers.listComputers({ excludeDiscarded: true });
    for (const { id } of computers) await this.api.computers.discardComputer({ computerId: id });
  }

  /** What has been logged as an error since the last call. */
  takeFaults() {
    const lines = this.#logs.flatMap((program) => program.stderr.split('\n'));
    for (const program of this.#logs) program.stderr = '';
    return lines.filter((line) => line && !/^\{"level":[234]0/.test(line));
  }
}

/**
 * Checks that share a `casulo up` with these flags. It is started by the first of them that runs, so a subject that is
 * filtered out costs nothing.
 */
export function subject(name, settings, define) {
  describe(name, () => {
    const installation = new Installation(settings);
    after(async () => {
      installation.casulo?.close();
      await installation.kill('SIGTERM');
    });
    define((title, work) =>
      test(`${name}: ${title}`, { timeout: CHECK_MS }, async () => {
        assert.ok(machineIsRight, 'this is not the machine that the checks are for');
        if (!installation.program?.running) await installation.up();
        try {
          await work(installation);
        } finally {
          if (installation.program.running) await installation.discardAll();
        }
        assert.deepEqual(installation.takeFaults(), []);
      }));
  });
}
