import { readFile } from 'node:fs/promises';
import { createInterface } from 'node:readline';
import { isDeepStrictEqual } from 'node:util';
import type Docker from 'dockerode';
import { imageOf, listSizeImages } from '../../images/labels.js';
import type { Size } from '../../shared/api.js';
import { systemClock as clock } from '../../shared/clock.js';
import { CasuloError } from '../../shared/errors.js';
import { allowedRanges } from '../../shared/network.js';
import { cpuWeightOf, isCgroupV2 } from '../cgroups/linux.js';
import { setRules } from '../network/nft.js';
import { rulesFor } from '../network/rules.js';
import { BRIDGE, Surveyor } from '../network/surroundings.js';
import { ask, askUnless, CONFLICT, NOT_FOUND, NOT_MODIFIED } from './calls.js';
import { containerSettings, CPU_PERIOD_US, limitsOf, type Site } from './container.js';
import { scaleSeen, type ShareScale, sharesFor } from './cpu-shares.js';
import { type Container, type ContainerState, type Engine, type EngineEvent, IMAGE_EVENT } from './engine.js';
import { upperFolderIn } from './layer.js';

const EVENTS = ['start', 'pause', 'unpause', 'oom', 'kill', 'die', 'destroy', 'tag', 'untag'];
const KILL = { againMs: 50, forMs: 60_000 };

export interface Owner {
  installationId: string;
  nodeId: string;
}

export class DockerEngine implements Engine {
  private readonly surveyor: Surveyor;
  /** Unset until a running container has shown it. */
  private shareScale?: ShareScale;

  constructor(
    private readonly docker: Docker,
    private readonly owner: Readonly<Owner>,
    private readonly site: Site,
  ) {
    this.surveyor = new Surveyor(docker);
  }

  async images(): Promise<{ sizes: Size[]; version: string }> {
    const images = await ask(listSizeImages(this.docker));
    return { sizes: images.map(({ size }) => size), version: String(images.map(({ id }) => id)) };
  }

  async list(): Promise<Map<string, ContainerState>> {
    const containers = await ask(this.docker.listContainers({ all: true, filters: { label: [this.ownLabel] } }));
    return new Map(
      containers.map(({ Labels, State }) => [
        Labels['casulo.computer'] ?? '',
        // One that a move brought holds files though it never ran.
        Labels['casulo.moved'] && State === 'created' ? 'exited' : toState(State),
      ]),
    );
  }

  async inspect(computerId: string): Promise<Container | undefined> {
    const found = await askUnless([NOT_FOUND], this.container(computerId).inspect());
    return found && { state: toState(found.State.Status), pid: found.State.Pid };
  }

  async create(computerId: string, size: Size, image?: string): Promise<void> {
    const created = this.docker.createContainer({
      name: nameOf(computerId),
      Image: image ?? imageOf(size.name),
      Labels: {
        'casulo.computer': computerId,
        'casulo.installation': this.owner.installationId,
        'casulo.node': this.owner.nodeId,
        ...(image && { 'casulo.moved': 'true' }),
      },
      ...containerSettings(computerId, limitsOf(size, this.shareScale), this.site),
    });
    await ask(created);
  }

  async start(computerId: string): Promise<void> {
    await this.disconnect(computerId);
    await this.site.permits.during(computerId, () => askUnless([NOT_MODIFIED], this.container(computerId).start()));
    await this.correctShares(computerId);
  }

  async fence(computerId: string, network: readonly string[], unused: boolean): Promise<void> {
    const found = await ask(this.container(computerId).inspect());
    const allowed = allowedRanges(network);
    const around = await this.surveyor.around(found, unused);
    await setRules(found.State.Pid, found.Id, rulesFor(allowed, around));
    if (BRIDGE in found.NetworkSettings.Networks) return;
    await askUnless([NOT_FOUND], this.docker.getNetwork(BRIDGE).connect({ Container: found.Id }));
    const resolvers = unused ? this.surveyor.resolversOnceJoined(found) : around.resolvers;
    if (!isDeepStrictEqual(resolvers, around.resolvers))
      await setRules(found.State.Pid, found.Id, rulesFor(allowed, { ...around, resolvers }));
  }

  async pause(computerId: string): Promise<void> {
    await ask(this.container(computerId).pause());
  }

  async unpause(computerId: string): Promise<void> {
    await ask(this.container(computerId).unpause());
  }

  async kill(computerId: string): Promise<void> {
    // Docker's own wait could outlast a `docker restart`, and then wait for the run that follows.
    for (const giveUpAt = clock.monotonic() + KILL.forMs; ; await clock.sleep(KILL.againMs)) {
      await askUnless([NOT_FOUND, CONFLICT], this.container(computerId).kill());
      if (!(await this.inspect(computerId))?.pid) break;
      if (clock.monotonic() > giveUpAt)
        throw new CasuloError(
          'NODE_UNAVAILABLE',
          "The node's Docker engine does not stop the computer. Try again soon.",
        );
    }
    // Then a `docker start` gives it no network either.
    await this.disconnect(computerId);
  }

  async setLimits(computerId: string, size: Size): Promise<void> {
    await ask(this.container(computerId).update(limitsOf(size, this.shareScale)));
    if (!this.shareScale) await this.correctShares(computerId);
  }

  async remove(computerId: string): Promise<void> {
    await askUnless([NOT_FOUND], this.container(computerId).remove({ force: true, v: true }));
  }

  async layerOf(computerId: string): Promise<string | undefined> {
    const { GraphDriver, Driver, State } = await ask(this.container(computerId).inspect());
    if (Driver === 'overlay2') return (GraphDriver.Data as { UpperDir?: string }).UpperDir;
    if (Driver !== 'overlayfs') return undefined;
    // With containerd's image store only the kernel says, and only while the container runs.
    if (State.Pid) return upperFolderIn(await readFile(`/proc/${State.Pid}/mountinfo`, 'utf8'));
    await this.start(computerId);
    try {
      return upperFolderIn(await readFile(`/proc/${(await this.inspect(computerId))?.pid}/mountinfo`, 'utf8'));
    } finally {
      await this.kill(computerId);
    }
  }

  async events(signal: AbortSignal): Promise<AsyncIterable<EngineEvent>> {
    const filters = { type: ['container' as const, 'image' as const], event: EVENTS };
    return parseEvents(await ask(this.docker.getEvents({ filters, abortSignal: signal })), this.owner.nodeId);
  }

  /** Learns from a running container what weight the runtime makes of its shares. On cgroup v1 they are used as they are. */
  private async correctShares(computerId: string): Promise<void> {
    if (!isCgroupV2()) return;
    const { State, HostConfig } = await ask(this.container(computerId).inspect());
    const { CpuShares: shares, CpuQuota: quota } = HostConfig;
    const weight = cpuWeightOf(State.Pid);
    if (!weight || !shares || !quota) return;
    this.shareScale = scaleSeen(shares, weight);
    const wanted = sharesFor(quota / CPU_PERIOD_US, this.shareScale);
    if (wanted !== shares) await ask(this.container(computerId).update({ CpuShares: wanted }));
  }

  private async disconnect(computerId: string): Promise<void> {
    const found = await askUnless([NOT_FOUND], this.container(computerId).inspect());
    for (const name of Object.keys(found?.NetworkSettings.Networks ?? {})) {
      await ask(this.docker.getNetwork(name).disconnect({ Container: found?.Id }));
    }
  }

  private get ownLabel(): string {
    return `casulo.node=${this.owner.nodeId}`;
  }

  private container(computerId: string): Docker.Container {
    return this.docker.getContainer(nameOf(computerId));
  }
}

export function nameOf(computerId: string): string {
  return `casulo-${computerId}`;
}

function toState(status: string): ContainerState {
  return status === 'created' || status === 'running' || status === 'paused' ? status : 'exited';
}

async function* parseEvents(input: NodeJS.ReadableStream, nodeId: string): AsyncGenerator<EngineEvent> {
  for await (const line of createInterface({ input })) {
    const { Type, Action, Actor } = JSON.parse(line) as {
      Type: string;
      Action: string;
      Actor: { Attributes: Record<string, string> };
    };
    if (Type === 'image') yield { computerId: '', action: IMAGE_EVENT };
    else if (Actor.Attributes['casulo.node'] === nodeId)
      yield { computerId: Actor.Attributes['casulo.computer'] ?? '', action: Action };
  }
}
