import { randomBytes } from 'node:crypto';
import { existsSync, mkdtempSync, rmSync, writeFileSync } from 'node:fs';
import { delimiter, join } from 'node:path';
import { freePort, freeze, Program } from './programs.js';
import { until } from './wait.js';

/** Where scripts/set-up installs SeaweedFS. */
const INSTALLED = '/var/cache/casulo/seaweedfs/bin';
const BUCKET = 'casulo';
const PARTS = ['master', 'volume', 'filer', 's3'];
const PORTS = PARTS.flatMap((part) => [`${part}.port`, `${part}.port.grpc`]);

function findWeed() {
  const folders = [...process.env.PATH.split(delimiter), INSTALLED];
  const found = folders.map((folder) => join(folder, 'weed')).find((path) => existsSync(path));
  if (!found) throw new Error('SeaweedFS is missing. Run scripts/test, which installs it, or put "weed" on the PATH.');
  return found;
}

/** A SeaweedFS of the test's own, with one bucket, which takes only signed requests. */
export class ObjectStore {
  bucket = BUCKET;
  /** What a coordinator needs in its environment. */
  env = {
    AWS_ACCESS_KEY_ID: 'casulo-test',
    AWS_SECRET_ACCESS_KEY: randomBytes(20).toString('hex'),
    AWS_SESSION_TOKEN: '',
    AWS_PROFILE: '',
    AWS_REGION: 'us-east-1',
    AWS_EC2_METADATA_DISABLED: 'true',
  };
  #ports = {};
  #sdk;
  #client;

  /** For test hosts to reach it, give their network's `address` as `host`. */
  static async start({ host = '127.0.0.1' } = {}) {
    const store = new ObjectStore();
    try {
      await store.#setUp(host);
    } catch (error) {
      await store.stop();
      throw error;
    }
    return store;
  }

  async #setUp(host) {
    this.host = host;
    // /tmp is often in memory.
    this.folder = mkdtempSync('/var/tmp/casulo-test-store-');
    const ports = new Set();
    while (ports.size < PORTS.length) ports.add(await freePort());
    this.#ports = Object.fromEntries([...ports].map((port, at) => [PORTS[at], port]));
    this.endpoint = `http://${host}:${this.#ports['s3.port']}`;
    /** The coordinator's settings, as `Cluster.start` and `toFlags` take them. */
    this.flags = { objectStore: `s3://${BUCKET}`, objectStoreEndpoint: this.endpoint };

    const { AWS_ACCESS_KEY_ID: accessKey, AWS_SECRET_ACCESS_KEY: secretKey, AWS_REGION: region } = this.env;
    const identity = { name: 'test', credentials: [{ accessKey, secretKey }], actions: ['Admin'] };
    writeFileSync(join(this.folder, 's3.json'), JSON.stringify({ identities: [identity] }));
    process.env.AWS_SDK_JS_NODE_VERSION_SUPPORT_WARNING_DISABLED = 'true';
    this.#sdk = await import('@aws-sdk/client-s3');
    this.#client = new this.#sdk.S3Client({
      endpoint: this.endpoint,
      region,
      credentials: { accessKeyId: accessKey, secretAccessKey: secretKey },
      forcePathStyle: true,
      requestChecksumCalculation: 'WHEN_REQUIRED',
      responseChecksumValidation: 'WHEN_REQUIRED',
    });
    await this.#run();
  }

  async #run() {
    const options = {
      dir: this.folder,
      ip: '127.0.0.1',
      'ip.bind': '127.0.0.1',
      ...this.#ports,
      'master.peers': 'none',
      'master.telemetry': false,
      // Volumes take space only as they fill.
      'master.volumeSizeLimitMB': 1024,
      'volume.max': 64,
      'volume.preStopSeconds': 0,
      'filer.localSocket': join(this.folder, 'filer.sock'),
      s3: true,
      's3.ip.bind': this.host,
      's3.config': join(this.folder, 's3.json'),
      's3.localSocket': join(this.folder, 's3.sock'),
      's3.port.iceberg': 0,
      's3.iam': false,
    };
    const flags = Object.entries(options).map(([name, value]) => `-${name}=${value}`);
    const env = { ...this.env, AWS_ACCESS_KEY_ID: '', AWS_SECRET_ACCESS_KEY: '', HOME: this.folder };
    this.program = new Program(findWeed(), ['-logtostderr', 'server', ...flags], { cwd: this.folder, env });
    await until('SeaweedFS to take a write', async () => {
      if (!this.program.running) throw new Error(`SeaweedFS has exited:\n${this.program.stderr.slice(-2000)}`);
      return this.#works().catch(() => false);
    });
  }

  async #works() {
    await this.#send('HeadBucket').catch(() => this.#send('CreateBucket'));
    // Once it has a volume, it holds writes until it has run for 15 s. No test should meet that wait.
    for (const data of ['first', 'second']) await this.put('ready', data);
    await this.delete('ready');
    return true;
  }

  #send(command, input) {
    return this.#client.send(new this.#sdk[`${command}Command`]({ Bucket: BUCKET, ...input }));
  }

  /** Every object whose name starts so, at any depth, as `{ name, size }`. */
  async objects(prefix = '') {
    const found = [];
    const pages = this.#sdk.paginateListObjectsV2({ client: this.#client }, { Bucket: BUCKET, Prefix: prefix });
    for await (const { Contents = [] } of pages)
      found.push(...Contents.map(({ Key, Size }) => ({ name: Key, size: Size })));
    return found;
  }

  /** Their names alone. */
  async list(prefix) {
    return (await this.objects(prefix)).map(({ name }) => name);
  }

  async get(name) {
    return Buffer.from(await (await this.#send('GetObject', { Key: name })).Body.transformToByteArray());
  }

  async put(name, data) {
    await this.#send('PutObject', { Key: name, Body: data });
  }

  async delete(name) {
    await this.#send('DeleteObject', { Key: name });
  }

  /** It answers nothing until `mend`, and then acts on what was sent meanwhile. After `kill`, calls fail at once. */
  cut() {
    freeze(this.program.child);
  }

  mend() {
    this.program.child.kill('SIGCONT');
  }

  async kill() {
    await this.program?.stop('SIGKILL');
    // No flag puts these elsewhere.
    for (const part of PARTS)
      rmSync(`/tmp/seaweedfs-${part}-grpc-${this.#ports[`${part}.port.grpc`]}.sock`, { force: true });
  }

  /** With the same data and ports, whether or not it was killed. */
  async restart() {
    await this.kill();
    await this.#run();
  }

  async stop() {
    await this.kill();
    this.#client?.destroy();
    if (this.folder) rmSync(this.folder, { recursive: true, force: true });
  }
}
