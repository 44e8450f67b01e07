import { readFileSync } from 'node:fs';
import { isIP } from 'node:net';
import { PassThrough } from 'node:stream';
import { text } from 'node:stream/consumers';
import type Docker from 'dockerode';
import { rangesOf } from '../../shared/ranges.js';
import { ownAddresses } from '../../shared/reach.js';
import { read } from '../cgroups/files.js';
import { PROXY_ADDRESS, type ProxyFiles } from '../network/proxy-protocol.js';
import type { Surroundings } from '../network/rules.js';
import { ask, askUnless, NOT_FOUND } from './calls.js';

export const BRIDGE = 'bridge';
/** Docker takes the host's resolvers from one of these, unless its own settings name some. */
const HOST_RESOLV_CONFS = ['/etc/resolv.conf', '/run/systemd/resolve/resolv.conf'];
/** It gives these in place of resolvers that are all on the host's loopback. */
const DOCKER_DEFAULTS = ['8.8.8.8', '8.8.4.4', '2001:4860:4860::8888', '2001:4860:4860::8844'];

/** Finds the local addresses and DNS resolvers that a computer's firewall and proxy must know. */
export class Surveyor {
  /** As Docker last gave it to a container. */
  private resolvConf?: string;

  constructor(
    private readonly docker: Docker,
    private readonly onResolvers: (resolvers: ProxyFiles['resolvers']) => void,
  ) {}

  /** `untouched`: the computer cannot write to Docker's resolv.conf, as one that version 0.1 made can. */
  async around(found: Docker.ContainerInspectInfo, untouched: boolean): Promise<Surroundings> {
    if (!untouched && this.resolvConf === undefined) this.note(await this.freshResolvConf(found.Image));
    const bridge = await askUnless([NOT_FOUND], this.docker.getNetwork(BRIDGE).inspect());
    const subnets = (bridge?.IPAM?.Config ?? []).flatMap(({ Subnet, Gateway }) => [Subnet ?? [], Gateway ?? []].flat());
    const own = ownAddresses();
    const resolvers = resolversIn(this.resolvConf ?? read(found.ResolvConfPath));
    return { local: rangesOf([...subnets, ...own]), resolvers: rangesOf(resolvers) };
  }

  /**
   * For an untouched computer that has just joined the bridge: from Docker 26, only then are the host's loopback
   * resolvers replaced by some that it can reach.
   */
  onceJoined({ ResolvConfPath }: Docker.ContainerInspectInfo): void {
    this.note(readFileSync(ResolvConfPath, 'utf8'));
  }

  private note(resolvConf: string): void {
    this.resolvConf = resolvConf;
    const [given, hosts] = [resolversIn(resolvConf), HOST_RESOLV_CONFS.flatMap((path) => resolversIn(read(path)))];
    // Unlike a container, a proxy can ask the host's loopback.
    const replaced = hosts.length > 0 && hosts.every((address) => address.startsWith('127.') || address === '::1');
    const followed = given.every(
      (address) => hosts.includes(address) || (replaced && DOCKER_DEFAULTS.includes(address)),
    );
    this.onResolvers(followed ? {} : { pinned: given });
  }

  private async freshResolvConf(image: string): Promise<string> {
    const output = new PassThrough();
    const settings = { Entrypoint: ['/bin/sh', '-c'], HostConfig: { AutoRemove: true } };
    const run = this.docker.run(
      image,
      ['while read -r line; do echo "$line"; done </etc/resolv.conf'],
      output,
      settings,
    );
    return (await ask(Promise.all([text(output), run])))[0];
  }
}

/**
 * A computer's own resolv.conf, which names its proxy. Only with the internet does it keep Docker's search domains:
 * otherwise each name would also be refused, or asked about, once for each of them.
 */
export function resolvConfFor({ ResolvConfPath }: Docker.ContainerInspectInfo, internet: boolean): string {
  const kept = internet ? (read(ResolvConfPath).match(/^(search|domain|options)\s.*\n/gm) ?? []) : [];
  return [`nameserver ${PROXY_ADDRESS}\n`, ...kept].join('');
}

function resolversIn(resolvConf: string): string[] {
  return [...resolvConf.matchAll(/^nameserver\s+([\da-f:.]+)/gim)].map(([, address = '']) => address).filter(isIP);
}
