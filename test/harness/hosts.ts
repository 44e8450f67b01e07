// Test hosts: network namespaces on one bridge, each with a Docker engine of its own.
import { randomInt } from 'node:crypto';
import {
  existsSync,
  mkdirSync,
  mkdtempSync,
  readdirSync,
  readFileSync,
  renameSync,
  rmSync,
  writeFileSync,
} from 'node:fs';
import { join } from 'node:path';
import Docker from 'dockerode';
import { removeAll } from './containers.js';
import { docker as mainEngine } from './cluster.js';
import { diskIdsOf, poolOf, poolsGone } from './disks.js';
import { Program, run } from './programs.js';
import { until } from './wait.js';

const CACHE = '/var/cache/casulo';
const IMAGE_FOLDERS = ['image', 'overlay2'];
/** A test host has no route to it, nor off its bridge, unless a test adds one. */
export const RESOLVER = '10.99.0.53';

export const ip = (line) => run('ip', line.split(' '));

export class Host {
  /** For every program that is started on it. */
  env = {};
  #ownMounts = [];

  constructor(name, namespace, folder, address) {
    Object.assign(this, { name, namespace, folder, address, dockerHost: `unix://${folder}/docker.sock` });
    this.docker = new Docker({ socketPath: `${folder}/docker.sock` });
    mkdirSync(join(folder, 'engine'), { recursive: true });
  }

  /** nsenter, because `ip netns exec` would mount a fresh /sys, and so hide the cgroups. */
  start(words, env = {}) {
    const named = ['unshare', '--uts', 'sh', '-c', 'hostname "$0" && exec "$@"', this.name];
    return new Program('nsenter', [`--net=/run/netns/${this.namespace}`, ...named, ...this.#ownMounts, ...words], {
      env: { DOCKER_HOST: this.dockerHost, ...this.env, ...env },
    });
  }

  /** Programs that start after the first call have this in /etc/resolv.conf, and see later changes. Its pool must be mounted. */
  setResolver(address) {
    const file = join(this.folder, 'resolv.conf');
    writeFileSync(file, `nameserver ${address}\n`, { mode: 0o644 });
    // A copy of another test's pool would keep that from being let go.
    const others = `findmnt -rno TARGET -t xfs,ext4 -O rw | grep -E '^/(run/casulo/pools|var/tmp)/' | grep -vxF "$0"`;
    const script = `${others} | xargs -r umount -lq; mount --bind ${file} /etc/resolv.conf && exec "$@"`;
    this.#ownMounts = ['unshare', '--mount', 'sh', '-c', script, poolOf(this.dataDir)];
  }

  async startEngine() {
    const settings = {
      'data-root': `${this.folder}/engine`,
      'exec-root': `${this.folder}/run`,
      pidfile: `${this.folder}/dockerd.pid`,
      hosts: [this.dockerHost],
      'live-restore': true,
      'storage-driver': 'overlay2',
      dns: [RESOLVER],
      // Some operators set these, and computers must start all the same.
      init: true,
      'default-ipc-mode': 'shareable',
    };
    // Casulo adds its runtime to it.
    if (!existsSync(`${this.folder}/daemon.json`))
      writeFileSync(`${this.folder}/daemon.json`, JSON.stringify(settings));
    // The names matter where the machine runs a containerd, which every engine then shares.
    const apart = [
      '--containerd-namespace',
      this.namespace,
      '--containerd-plugins-namespace',
      `plugins.${this.namespace}`,
    ];
    this.engine = new Program('nsenter', [
      `--net=/run/netns/${this.namespace}`,
      'dockerd',
      '--config-file',
      `${this.folder}/daemon.json`,
      ...apart,
    ]);
    await this.engine.says('API listen on', 60_000);
  }

  async stopEngine() {
    this.engine?.child.kill();
    await until('the engine to stop', () => !this.engine?.running);
  }

  containers() {
    return this.docker.listContainers({ all: true });
  }

  get dataDir() {
    return join(this.folder, 'data');
  }

  /** Those whose disks it has, while its node agent runs. */
  computerIds() {
    return diskIdsOf(this.dataDir);
  }

  container(computerId) {
    return this.docker.getContainer(`casulo-${computerId}`);
  }

  /** Drops every packet to and from it, in silence. */
  cut() {
    const chain = (hook, port) => `chain ${hook} { type filter hook ${hook} priority 0; ${port} "uplink" drop; }`;
    return this.#nft(`table inet cut {\n${chain('input', 'iifname')}\n${chain('output', 'oifname')}\n}`);
  }

  /** Lets this much more pass between it and the port, both ways together, and then drops the rest until it is healed. */
  stallAfter(bytes, port) {
    const chain = (hook, end) =>
      `chain ${hook} { type filter hook ${hook} priority 0; tcp ${end} ${port} quota name left counter drop; }`;
    const quota = `quota left { over ${bytes} bytes; }`;
    return this.#nft(`table inet cut {\n${quota}\n${chain('input', 'sport')}\n${chain('output', 'dport')}\n}`);
  }

  stalled() {
    return until('a transfer to stall', async () => /packets [1-9]/.test(await this.#nft('list table inet cut')));
  }

  heal() {
    return this.#nft('table inet cut\ndelete table inet cut');
  }

  #nft(rules) {
    return run('nsenter', [`--net=/run/netns/${this.namespace}`, 'nft', rules]);
  }

  /** All that it has sent and received so far. It is counted at the bridge's end of its link. */
  get traffic() {
    const bytes = (name) => Number(readFileSync(`/sys/class/net/${this.namespace}/statistics/${name}`, 'utf8'));
    return { sent: bytes('rx_bytes'), received: bytes('tx_bytes') };
  }

  /** It falls silent with no goodbye, and nothing of it is left. */
  async destroy() {
    this.destroyed = true;
    await this.cut();
    await this.agent?.stop('SIGKILL');
    await this.remove();
    await run('rm', ['-rf', '--one-file-system', this.folder]);
  }

  async remove() {
    if (!existsSync(`/run/netns/${this.namespace}`)) return;
    if (this.engine) {
      if (!this.engine.running) await this.startEngine();
      await removeAll(this.docker, await this.containers());
      await this.stopEngine();
    }
    await poolsGone(this.folder);
    const mounts = readFileSync('/proc/mounts', 'utf8')
      .split('\n')
      .map((line) => line.split(' ')[1] ?? '');
    for (const mount of mounts.filter((each) => each.startsWith(`${this.folder}/`)).reverse())
      await run('umount', [mount]);
    await ip(`netns delete ${this.namespace}`);
  }
}

export class Network {
  hosts = [];

  /** This machine is at `address`, in the range that is set aside for benchmarks. */
  static async start() {
    const free = Array.from({ length: 256 }, (_, at) => at).filter((at) => !existsSync(`/sys/class/net/casulo${at}`));
    const number = free[randomInt(free.length)];
    mkdirSync(CACHE, { recursive: true });
    const network = Object.assign(new Network(), { bridge: `casulo${number}`, prefix: `198.18.${number}` });
    network.address = `${network.prefix}.1`;
    await ip(`link add ${network.bridge} type bridge`);
    network.folder = mkdtempSync(join(CACHE, 'hosts-'));
    await ip(`address add ${network.address}/24 dev ${network.bridge}`);
    await ip(`link set ${network.bridge} up`);
    return network;
  }

  /** A namespace on the bridge, with no engine. */
  async addNamespace(name) {
    const number = this.hosts.length + 2;
    const host = new Host(name, `${this.bridge}-${number}`, join(this.folder, name), `${this.prefix}.${number}`);
    const { namespace } = host;
    await ip(`netns add ${namespace}`);
    this.hosts.push(host);
    await ip(`link add ${namespace} master ${this.bridge} up type veth peer name uplink netns ${namespace}`);
    await ip(`-n ${namespace} address add ${host.address}/24 dev uplink`);
    for (const link of ['lo', 'uplink']) await ip(`-n ${namespace} link set ${link} up`);
    return host;
  }

  /** Its engine has the images. Loading them takes half a minute, so that is done once, and the files are linked. */
  async addHost(name) {
    const lock = await new Program('flock', [join(CACHE, 'template.lock'), '-c', 'echo held; cat']).says(
      'held',
      480_000,
    );
    return this.#addHost(name).finally(() => lock.finish());
  }

  async #addHost(name) {
    const host = await this.addNamespace(name);
    const images = await mainEngine.listImages({ filters: { reference: ['casulo/computer'] } });
    const template = join(CACHE, `engine-${images.map(({ Id }) => Id.slice(7, 19)).sort()[0]}`);
    const link = (from, to) => run('cp', ['-al', ...IMAGE_FOLDERS.map((each) => join(from, each)), to]);
    if (existsSync(template)) await link(template, join(host.folder, 'engine'));
    await host.startEngine();
    if (existsSync(template)) return host;

    const archive = await mainEngine.getImage('casulo/computer').get();
    await (await host.docker.loadImage(archive)).toArray();
    for (const old of readdirSync(CACHE).filter((each) => each.startsWith('engine-')))
      rmSync(join(CACHE, old), { recursive: true });
    const draft = mkdtempSync(join(this.folder, 'template-'));
    // A running engine has its folder mounted, and links cannot cross mounts.
    await host.stopEngine();
    await link(join(host.folder, 'engine'), draft);
    renameSync(draft, template);
    await host.startEngine();
    return host;
  }

  async stop() {
    const results = await Promise.allSettled(this.hosts.map((host) => host.remove()));
    await ip(`link delete ${this.bridge}`);
    await run('rm', ['-rf', '--one-file-system', this.folder]);
    for (const { reason } of results) if (reason) throw reason;
  }
}
