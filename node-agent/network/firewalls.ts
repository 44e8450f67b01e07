// Gives each boot its firewall, and the listener that starts its proxy.
import { spawn } from 'node:child_process';
import { closeSync } from 'node:fs';
import { join } from 'node:path';
import { text } from 'node:stream/consumers';
import { isDeepStrictEqual } from 'node:util';
import { CasuloError, messageOf } from '../../shared/errors.js';
import type { Log } from '../../shared/log.js';
import { parseTermsNetwork } from '../../shared/network.js';
import { unlessGone } from '../cgroups/files.js';
import { installFolder, openLog } from '../system/files.js';
import { inOwnScope, TOOL_ENV } from '../system/tools.js';
import { nftIn, withNamespace } from './nft.js';
import type { OnNotice, Proxy } from './proxy.js';
import { ProxyFolder, removeLeftFolders } from './proxy-folder.js';
import { ProxyLink } from './proxy-link.js';
import { PROXY_ADDRESS, PROXY_RANGE, type ProxyFiles, type ProxyPorts } from './proxy-protocol.js';
import { rulesFor, type Surroundings } from './rules.js';

/** The proxy checks servers against the host's own authorities, and has a bounded heap. */
const NODE_FLAGS = ['--use-openssl-ca', '--max-old-space-size=192'];
const TRUST_VARIABLES = ['NODE_EXTRA_CA_CERTS', 'SSL_CERT_FILE', 'SSL_CERT_DIR'];

export interface Started {
  computerId: string;
  containerId: string;
  pid: number;
}

export class Firewalls {
  private readonly programs: string;
  private readonly logPath: string;
  private readonly inUse = new Set<ProxyFolder>();
  private resolvers?: ProxyFiles['resolvers'];

  /** `engineSocket`: proxies connect from the network namespace of whatever serves there, as its containers do. */
  constructor(
    dataDir: string,
    private readonly engineSocket: string,
    private readonly log: Log,
  ) {
    this.programs = installFolder('proxy', dataDir);
    this.logPath = join(dataDir, 'proxy.log');
    removeLeftFolders();
  }

  async set(
    { computerId, containerId, pid }: Started,
    entries: readonly string[],
    around: Surroundings,
  ): Promise<void> {
    const network = parseTermsNetwork(entries);
    const folder = new ProxyFolder(computerId, pid);
    await withNamespace(pid, containerId, async (namespace) => {
      folder.make();
      folder.write('network', { entries, local: around.local });
      if (this.resolvers) folder.write('resolvers', this.resolvers);
      const ports = folder.ports() ?? (await this.listen(folder, namespace));
      await nftIn(namespace, rulesFor(network, around, ports));
      folder.write('readings', {});
    }).catch((error: unknown) => {
      throw new CasuloError(
        'COMPUTER_FAILED',
        `The computer does not run, since its network rules could not be set: ${messageOf(error)}. Run "casulo doctor" on its host.`,
      );
    });
  }

  /** For every computer, the running ones too. */
  setResolvers(resolvers: ProxyFiles['resolvers']): void {
    if (isDeepStrictEqual(resolvers, this.resolvers)) return;
    this.resolvers = resolvers;
    for (const folder of this.inUse) unlessGone(() => folder.write('resolvers', resolvers));
  }

  proxyOf(computerId: string, pid: number, onNotice: OnNotice): Proxy {
    const folder = new ProxyFolder(computerId, pid);
    this.inUse.add(folder);
    return new ProxyLink(folder, onNotice, this.log, () => this.inUse.delete(folder));
  }

  /** proxy/listen.pl says what it does. */
  private async listen(folder: ProxyFolder, namespace: number): Promise<ProxyPorts> {
    const [program = '', ...words] = inOwnScope("A Casulo computer's proxy", [
      ...['perl', join(this.programs, 'listen.pl'), folder.path, `${folder.pid}`, this.engineSocket],
      ...[PROXY_RANGE, PROXY_ADDRESS, process.execPath, ...NODE_FLAGS, join(this.programs, 'proxy.cjs')],
    ]);
    const env = { ...TOOL_ENV, ...Object.fromEntries(TRUST_VARIABLES.map((name) => [name, process.env[name]])) };
    const output = openLog(this.logPath);
    const child = spawn(program, words, {
      cwd: '/',
      env,
      detached: true,
      stdio: ['ignore', 'pipe', output, namespace],
    });
    closeSync(output);
    child.on('error', (err) => this.log.error({ err }, 'a proxy could not be started')).unref();
    const said = child.stdout ? await text(child.stdout) : '';
    const [, udpLookups, tcpLookups, connections] = (/^(\d+) (\d+) (\d+)$/.exec(said) ?? []).map(Number);
    if (!child.pid || !udpLookups || !tcpLookups || !connections)
      throw new Error(said.trim() || `its proxy did not start, and ${this.logPath} may say why`);
    const ports = { udpLookups, tcpLookups, connections };
    folder.write('listener', { pid: child.pid, ports });
    return ports;
  }
}
