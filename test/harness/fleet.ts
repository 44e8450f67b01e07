import { readFileSync, symlinkSync } from 'node:fs';
import { join } from 'node:path';
import { Casulo, NodeState } from 'casulo';
import { Cluster, scratchFolder } from './cluster.js';
import { Network } from './hosts.js';
import { Postgres } from './postgres.js';
import { CASULO, freePort, freeze, runCasulo, startCasulo, toFlags } from './programs.js';
import { writeKeyFile } from './secrets-key.js';
import { until } from './wait.js';

/** Two coordinators on PostgreSQL, and test hosts that joined with the printed line. */
export class Fleet extends Cluster {
  coordinators = [];
  hosts = [];
  /** The hosts that were destroyed, and are no longer among `hosts`. */
  destroyed = [];

  async setUp() {
    this.folder = scratchFolder();
    symlinkSync(CASULO, join(this.folder, 'casulo'));
    this.network = await Network.start();
    await this.startNats();
    await this.startStore({ host: this.network.address });
    this.postgres = await Postgres.start();
    this.databaseUrl = await this.postgres.newDatabase();
    this.settings.secretsKeyFile ??= writeKeyFile(join(this.folder, 'secrets-key'));
    for (const name of ['first', 'second']) {
      const [listen, httpListen] = [`127.0.0.1:${await freePort()}`, `127.0.0.1:${await freePort()}`];
      const nodeListen = `${this.network.address}:${await freePort()}`;
      this.coordinators.push({ flags: { dataDir: join(this.folder, name), listen, httpListen, nodeListen } });
    }
    for (const coordinator of this.coordinators) await this.startCoordinator(coordinator);
    this.address = this.coordinators.map(({ flags }) => flags.listen).join(',');
    this.token = readFileSync(join(this.folder, 'first/api-token'), 'utf8').trim();
    this.casulo = new Casulo({ address: this.address, token: this.token });
    this.api = this.casulo.api;

    this.joinLine = (await this.cli(['node', 'join-command'])).stdout.trim();
    for (const index of this.nodeSettings.keys()) this.hosts.push(await this.addHost(`host-${index}`));
    await Promise.all(this.hosts.map((host) => this.install(host, this.joinLine).then(() => this.startNode(host))));
    await this.subscribe();
  }

  addHost(name) {
    return this.network.addHost(name);
  }

  async startCoordinator(coordinator) {
    const nodeAddress = this.coordinators.map(({ flags }) => flags.nodeListen).join(',');
    const flags = toFlags({ ...coordinator.flags, nodeAddress, natsUrl: this.natsUrl, ...this.settings });
    coordinator.program = startCasulo(['coordinator', ...flags], {
      env: { ...this.env, CASULO_DATABASE_URL: this.databaseUrl },
    });
    this.daemons.push(coordinator.program);
    await coordinator.program.says('is ready');
  }

  /** The one whose health check passes. */
  active() {
    const healthy = async (coordinator) => {
      const { ok } = await fetch(`http://${coordinator.flags.httpListen}/healthz`, {
        signal: AbortSignal.timeout(1000),
      });
      if (!ok) throw new Error('standing by');
      return coordinator;
    };
    return until('an active coordinator', () => Promise.any(this.coordinators.map(healthy)).catch(() => undefined));
  }

  /** Runs the line as a shell on the host would, with the host's own folders in place of the machine's. */
  async install(host, line) {
    const own = {
      dataDir: host.dataDir,
      unitDir: host.folder,
      warm: 0,
      ...this.nodeSettings[this.hosts.indexOf(host)],
    };
    const shell = host.start(['sh', '-c', `${line} "$@"`, 'sh', ...toFlags(own)], {
      PATH: `${this.folder}:${process.env.PATH}`,
    });
    host.installation = await shell.finish();
    if (host.installation.code !== 0) throw new Error(host.installation.stderr);
    host.id = /is node (\w+)/.exec(host.installation.stdout)[1];
    host.unit = join(host.folder, 'casulo-node-agent.service');
  }

  /** Runs what its unit says. */
  async startNode(host, moreFlags = []) {
    host.agent = host.start([
      'sh',
      '-c',
      `exec ${/^ExecStart=(.*)$/m.exec(readFileSync(host.unit, 'utf8'))[1]} "$@"`,
      'sh',
      ...moreFlags,
    ]);
    this.daemons.push(host.agent);
    await host.agent.says('is ready', 120_000);
  }

  /** Destroys the host with its disks, and has an empty one join. Its node stays listed. Returns the new host. */
  async replace(host) {
    this.destroyed.push(host);
    await host.destroy();
    return this.join(this.hosts.indexOf(host));
  }

  /** Has an empty host join, at this place among `hosts`. */
  async join(index = this.hosts.length) {
    const fresh = (this.hosts[index] = await this.addHost(`host-${this.network.hosts.length}`));
    await this.install(fresh, (await this.cli(['node', 'join-command'])).stdout.trim());
    await this.startNode(fresh);
    return fresh;
  }

  wasDestroyed(nodeId) {
    return this.destroyed.some(({ id }) => id === nodeId);
  }

  /** Freezes the active coordinator until the standby has taken over. */
  async handOver() {
    const { program } = await this.active();
    const standby = this.coordinators.find((each) => each.program !== program).program;
    const terms = () => standby.stderr.split('this coordinator is active').length;
    const before = terms();
    freeze(program.child);
    await until('the standby to take over', () => terms() > before).finally(() => program.child.kill('SIGCONT'));
    await this.allReady();
  }

  cli(args, options) {
    return runCasulo(args, { ...options, env: { CASULO_ADDRESS: this.address, CASULO_TOKEN: this.token } });
  }

  hostOf({ nodeId }) {
    return this.hosts.find(({ id }) => id === nodeId);
  }

  allReady() {
    const ready = async () =>
      (await this.api.fleet.listNodes({})).nodes.every(
        ({ id, state }) => state === NodeState.READY || this.wasDestroyed(id),
      );
    return until('every node', ready);
  }

  /** Whatever is placed during the work goes to this host. */
  async onlyOn(host, work) {
    const others = this.hosts.filter((each) => each !== host).map(({ id }) => ({ nodeId: id }));
    for (const other of others) await this.api.fleet.cordonNode(other);
    const result = await work();
    for (const other of others) await this.api.fleet.uncordonNode(other);
    return result;
  }

  /** Begins a new conversation's turn on this host. */
  async beginOn(host, conversation = this.conversation()) {
    return Object.assign(await this.onlyOn(host, () => this.casulo.beginTurn(conversation)), { conversation });
  }

  /** The live computers' ids, and those of every host's disks, each with its node. */
  async census() {
    const { computers } = await this.api.computers.listComputers({ excludeDiscarded: true, pageSize: 1000 });
    const found = this.hosts.map((host) => host.computerIds().map((id) => `${id} on ${host.id}`));
    return { listed: computers.map(({ id, nodeId }) => `${id} on ${nodeId}`).sort(), found: found.flat().sort() };
  }

  async stop() {
    try {
      await super.stop();
    } finally {
      await Promise.all([this.postgres?.stop(), this.network?.stop()]);
    }
  }
}
