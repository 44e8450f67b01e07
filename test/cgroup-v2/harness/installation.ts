import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { Casulo, subscribeToEvents } from 'casulo';
import { Cluster, scratchFolder } from '../../harness/cluster.js';
import { CASULO, startCasulo, toFlags } from '../../harness/programs.js';

// Emulation is some twenty times slower than the host.
export const WAIT_MS = 180_000;

/** One `casulo up`, with the cluster's ways of looking at it. */
export class Installation extends Cluster {
  #logs = [];
  #listening;

  constructor({ dataDir = scratchFolder(), main = CASULO, ...settings }) {
    super();
    this.main = main;
    this.dataDir = dataDir;
    this.settings = { nodeMemory: '16gb', warm: 0, guestTimeout: '3m', ...settings };
  }

  /** Starts `casulo up`, and does not wait for it. */
  launch(env) {
    const flags = toFlags({ dataDir: this.dataDir, ...this.settings });
    this.#logs.push((this.program = startCasulo(['up', ...flags], { main: this.main, env })));
    return this.program;
  }

  async up() {
    this.launch();
    await this.program.says('is ready', WAIT_MS);
    // One call may have to outlast six restarts of a node agent.
    this.casulo ??= new Casulo({ dataDir: this.dataDir, retryForMs: 3 * WAIT_MS });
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

  async remove() {
    this.casulo?.close();
    await this.kill('SIGTERM');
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
