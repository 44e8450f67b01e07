import { existsSync, mkdtempSync, readFileSync, rmSync } from 'node:fs';
import { join } from 'node:path';
import { Casulo, subscribeToEvents } from 'casulo';
import Docker from 'dockerode';
import { leaseFileOf } from '../../node-agent/pool/lease.js';
import { removeAll } from './containers.js';
import { poolsGone, releaseImages } from './disks.js';
import { ObjectStore } from './object-store.js';
import { CASULO, freePort, Program, runCasulo, startCasulo, toFlags } from './programs.js';
import { until } from './wait.js';

export const docker = new Docker();

/** /tmp is often in memory, and too small for a pool of disks. */
const SCRATCH = '/var/tmp';

export const scratchFolder = () => mkdtempSync(join(SCRATCH, 'casulo-test-'));

export function containersLabelled(label) {
  return docker.listContainers({ all: true, filters: { label: [label] } });
}

export async function removeContainers(label) {
  await removeAll(docker, await containersLabelled(label));
}

/** The kills for memory that Docker itself saw in a computer. */
export async function oomEvents(computerId) {
  const filters = { event: ['oom'], label: [`casulo.computer=${computerId}`] };
  const stream = await docker.getEvents({ since: 1, until: Date.now() / 1000, filters });
  const lines = (await stream.toArray()).join('').split('\n');
  return lines.filter(Boolean).map((line) => JSON.parse(line));
}

/** A shell line that waits for `Cluster.openGate`. */
export const AWAIT_GATE = 'until [ -e /tmp/gate ]; do sleep 0.02; done';

/** Real daemons, each in a process of its own, on the real engine and a real NATS. */
export class Cluster {
  /** Every event, in the order of the stream. */
  events = [];
  nodes = [];
  gateways = [];
  /** All that were ever started. */
  daemons = [];
  /** The `casulo` that it starts. */
  main = CASULO;
  #conversations = 0;
  #clients = [];
  #listening = new AbortController();
  #ownStore;

  /**
   * `nodes` holds each node agent's settings. `store` is an ObjectStore, or true for one that starts and stops with the
   * cluster. Links lead to the first of `gateways`, which is a count. `env` and the rest are the coordinator's.
   */
  static async start({ nodes = [{}], gateways = Number(process.env.GATEWAYS ?? 0), store, env, ...settings } = {}) {
    const cluster = new this();
    for (let left = gateways; left > 0; left--) cluster.gateways.push({ address: `127.0.0.1:${await freePort()}` });
    if (gateways > 0) settings.publicUrl ??= `http://${cluster.gateways[0].address}`;
    cluster.store = store;
    cluster.env = env;
    cluster.settings = settings;
    cluster.nodeSettings = nodes;
    try {
      await cluster.setUp();
      await Promise.all(cluster.gateways.map((gateway) => cluster.startGateway(gateway)));
    } catch (error) {
      await cluster.stop();
      throw error;
    }
    return cluster;
  }

  async setUp() {
    this.folder = scratchFolder();
    this.dataDir = join(this.folder, 'coordinator');
    await this.startNats();
    await this.startStore();
    this.address = `127.0.0.1:${await freePort()}`;
    this.httpAddress = `127.0.0.1:${await freePort()}`;
    this.nodeAddress = `127.0.0.1:${await freePort()}`;
    await this.startCoordinator();
    this.token = readFileSync(join(this.dataDir, 'api-token'), 'utf8').trim();
    this.casulo = new Casulo({ address: this.address, token: this.token });
    this.api = this.casulo.api;
    this.ticket = await this.api.fleet.createJoinToken({});
    for (const index of this.nodeSettings.keys()) await this.startNode(index);
    await this.subscribe();
  }

  async subscribe() {
    const options = { natsUrl: this.natsUrl, allTenants: true, since: new Date(0), signal: this.#listening.signal };
    const stream = await until('the event stream', () => subscribeToEvents(options).catch(() => undefined));
    this.heard = (async () => {
      for await (const event of stream) this.events.push({ ...event, heardAt: Date.now() });
    })();
    this.installationId = (await this.event('node.joined')).raw.source.split('/').pop();
  }

  async startNats() {
    this.natsPort ??= await freePort();
    this.natsUrl = `nats://127.0.0.1:${this.natsPort}`;
    this.nats = new Program('nats-server', ['-a', '127.0.0.1', '-p', `${this.natsPort}`, '-js', '-sd', this.folder]);
    await this.nats.says('Server is ready');
  }

  async startStore(options) {
    if (this.store === true) this.store = this.#ownStore = await ObjectStore.start(options);
    this.settings = { ...this.store?.flags, ...this.settings };
    this.env = { ...this.store?.env, ...this.env };
  }

  async startCoordinator() {
    const { dataDir, natsUrl, address, nodeAddress: nodeListen } = this;
    const flags = toFlags({
      dataDir,
      natsUrl,
      listen: address,
      nodeListen,
      httpListen: this.httpAddress,
      ...this.settings,
    });
    this.daemons.push((this.coordinator = startCasulo(['coordinator', ...flags], { main: this.main, env: this.env })));
    await this.coordinator.says('is ready');
  }

  get secretsKeyFile() {
    return this.settings.secretsKeyFile ?? join(this.dataDir, 'secrets-key');
  }

  /** Restores a backup with the present key, into a new data folder that the next coordinator uses. */
  restore(file, folder = 'restored') {
    const { databaseUrl } = this.settings;
    const secretsKeyFile = (this.settings.secretsKeyFile = this.secretsKeyFile);
    this.dataDir = join(this.folder, folder);
    return this.cli(['restore', file, ...toFlags({ secretsKeyFile, ...(databaseUrl && { databaseUrl }) })]);
  }

  nodeDataDir(index = 0) {
    return this.nodeSettings[index].dataDir ?? join(this.folder, `node-${index}`);
  }

  nodeFlags(index) {
    const { joinToken, caFingerprint } = this.ticket;
    const own = {
      dataDir: this.nodeDataDir(index),
      coordinator: this.nodeAddress,
      joinToken,
      caFingerprint,
    };
    // Most computers here hold almost nothing, so a node may promise more than a small test machine has.
    return toFlags({ ...own, nodeMemory: '256gb', warm: 0, ...this.nodeSettings[index] });
  }

  async startNode(index = 0, env = {}) {
    this.daemons.push(
      (this.nodes[index] = startCasulo(['node-agent', ...this.nodeFlags(index)], { env, main: this.main })),
    );
    await this.nodes[index].says('is ready');
    this.nodes[index].id = /node (\w+) has joined/.exec(this.nodes[index].stdout)[1];
  }

  /** Each has a token of its own. */
  async startGateway(gateway) {
    const { addresses, gatewayToken, caFingerprint, tokenId } = await this.api.fleet.createGatewayToken({});
    const flags = toFlags({
      coordinator: addresses.join(','),
      gatewayToken,
      caFingerprint,
      httpListen: gateway.address,
    });
    const program = startCasulo(['gateway', ...flags], { main: this.main });
    this.daemons.push(program);
    await program.says('is ready');
    return Object.assign(gateway, { program, tokenId });
  }

  /** A conversation that no other test has used. */
  conversation(agentId) {
    return { agentId, conversationId: `conversation-${++this.#conversations}` };
  }

  /** A conversation of a new agent with these settings. */
  async conversationOf(settings) {
    const id = `agent-${++this.#conversations}`;
    await this.api.agents.putAgent({ agent: { id, ...settings } });
    return this.conversation(id);
  }

  /** Another client, which is closed with the cluster. By default it has the admin's token. */
  connect(options) {
    const casulo = new Casulo({ address: this.address, token: this.token, ...options });
    this.#clients.push(casulo);
    return casulo;
  }

  /** A new tenant with these settings, and a client with a caller's token of its own. Its computers are small. */
  async tenant(settings) {
    const { tenant } = await this.api.tenants.putTenant({
      tenant: { id: `tenant-${++this.#conversations}`, ...settings },
    });
    const { token, secret } = await this.api.tokens.createToken({ name: `${tenant.id} backend`, tenant: tenant.id });
    const casulo = this.connect({ token: secret });
    await casulo.api.agents.putAgent({ agent: { id: 'default', size: '1cpu-512mb' } });
    const actor = { tokenId: token.id, tokenName: token.name };
    return { id: tenant.id, token: secret, actor, casulo, api: casulo.api };
  }

  cli(args, options) {
    return runCasulo(args, { main: this.main, ...options, env: { CASULO_DATA_DIR: this.dataDir, ...options?.env } });
  }

  eventsOf(subject, type) {
    return this.events.filter((event) => event.subject === subject && (!type || event.type === type));
  }

  /** Waits for an event of this type, about this computer or node if one is named. */
  event(type, subject, also = () => true) {
    const fits = (event) => event.type === type && (!subject || event.subject === subject) && also(event);
    return until(`the event ${type}`, () => this.events.find(fits));
  }

  turnEnded(turn) {
    return this.event('turn.ended', turn.computerId, (event) => event.data.turn.id === turn.id);
  }

  async computer(computerId) {
    return (await this.api.computers.getComputer({ computerId })).computer;
  }

  async turn(turnId) {
    return (await this.api.turns.getTurn({ turnId })).turn;
  }

  async node(nodeId) {
    return (await this.api.fleet.getNode({ nodeId })).node;
  }

  containers() {
    return containersLabelled(`casulo.installation=${this.installationId}`);
  }

  async container(computerId) {
    const [found] = await containersLabelled(`casulo.computer=${computerId}`);
    return found && docker.getContainer(found.Id);
  }

  /** Lets `AWAIT_GATE` end. It goes through Docker, so it needs neither the daemons nor the guest. */
  async openGate(computerId) {
    const container = await this.container(computerId);
    await (await container.exec({ Cmd: ['touch', '/tmp/gate'] })).start({ Detach: true });
  }

  /** What the daemons logged at the level of errors, which no test should cause. */
  get faults() {
    const lines = this.daemons.flatMap((daemon) => daemon.stderr.split('\n'));
    return lines.filter((line) => line && !/^\{"level":[234]0/.test(line));
  }

  async stop() {
    for (const client of [this.casulo, ...this.#clients]) client?.close();
    this.#listening.abort();
    await this.heard;
    await Promise.all(this.daemons.map((daemon) => daemon.stop()));
    await this.nats?.stop();
    await this.#ownStore?.stop();
    if (process.env.SHOW_LOGS) for (const daemon of this.daemons) console.error(daemon.stderr);
    if (this.installationId) await removeContainers(`casulo.installation=${this.installationId}`);
    await poolsGone(this.folder);
    releaseImages(this.events.filter(({ type }) => type === 'node.joined').map(({ subject }) => subject));
    for (const dataDir of this.nodeSettings.map((_, index) => this.nodeDataDir(index)).filter(existsSync))
      rmSync(leaseFileOf(dataDir), { force: true });
    rmSync(this.folder, { recursive: true, force: true });
  }
}
