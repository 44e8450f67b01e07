import { readFileSync } from 'node:fs';
import { isIP } from 'node:net';
import { networkInterfaces } from 'node:os';
import { PassThrough } from 'node:stream';
import { text } from 'node:stream/consumers';
import type Docker from 'dockerode';
import { parseRange, type Range } from '../../shared/network.js';
import { ask, askUnless, NOT_FOUND } from './calls.js';
import type { Surroundings } from '../network/rules.js';

export const BRIDGE = 'bridge';

/** Finds the local addresses and DNS resolvers that a computer's firewall must know. */
export class Surveyor {
  private resolvers?: Range[];

  constructor(private readonly docker: Docker) {}

  /** `untouched`: the computer cannot write to Docker's resolv.conf, as one that version 0.1 made can. */
  async around({ ResolvConfPath, Image }: Docker.ContainerInspectInfo, untouched: boolean): Promise<Surroundings> {
    const resolvers = untouched
      ? (this.resolvers ?? resolversIn(readFileSync(ResolvConfPath, 'utf8')))
      : (this.resolvers ??= resolversIn(await this.freshResolvConf(Image)));
    const bridge = await askUnless([NOT_FOUND], this.docker.getNetwork(BRIDGE).inspect());
    const subnets = (bridge?.IPAM?.Config ?? []).flatMap(({ Subnet, Gateway }) => [Subnet ?? [], Gateway ?? []].flat());
    const own = Object.values(networkInterfaces()).flatMap((each) => each?.map(({ address }) => address) ?? []);
    return { local: [...subnets, ...own].map(parseRange), resolvers };
  }

  /**
   * For a computer that has just joined the bridge: from Docker 26, only then are the host's loopback resolvers
   * replaced by some that it can reach.
   */
  onceJoined({ ResolvConfPath }: Docker.ContainerInspectInfo): { text: string; resolvers: Range[] } {
    const resolvConf = readFileSync(ResolvConfPath, 'utf8');
    return { text: resolvConf, resolvers: (this.resolvers = resolversIn(resolvConf)) };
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

function resolversIn(resolvConf: string): Range[] {
  const addresses = [...resolvConf.matchAll(/^nameserver\s+([\da-f:.]+)/gim)].map(([, address = '']) => address);
  return addresses.filter(isIP).map(parseRange);
}
