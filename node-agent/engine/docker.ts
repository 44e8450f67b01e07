import { existsSync } from 'node:fs';
import { createInterface } from 'node:readline';
import { Readable } from 'node:stream';
import type Docker from 'dockerode';
import { followEngine } from '../../images/progress.js';
import type { Size } from '../../shared/api.js';
import { systemClock as clock } from '../../shared/clock.js';
import { CasuloError, messageOf } from '../../shared/errors.js';
import { parseTermsNetwork } from '../../shared/network.js';
import { cpuWeightOf, isCgroupV2 } from '../cgroups/linux.js';
import type { Firewalls } from '../network/firewalls.js';
import { BRIDGE, resolvConfFor, Surveyor } from './surroundings.js';
import { withStartRecord } from '../runtime/starts.js';
import { rewrite } from '../view/files.js';
import { ask, askUnless, CONFLICT, NOT_FOUND, succeeds } from './calls.js';
import {
  containerSettings,
  CPU_PERIOD_US,
  DATA_DIR_LABEL,
  limitsOf,
  nameOf,
  RESOLV_CONF,
  type Site,
  startRecord,
} from './container.js';
import { scaleSeen, type ShareScale, sharesFor } from './cpu-shares.js';
import {
  type Container,
  type ContainerState,
  type Engine,
  type EngineEvent,
  IMAGE_EVENT,
  type Listed,
  type Root,
} from './engine.js';

const EVENTS = ['start', 'pause', 'unpause', 'oom', 'kill', 'die', 'destroy', 'tag', 'untag'];
const KILL = { againMs: 50, forMs: 60_000 };
/** A process in a long write or flush cannot be frozen. runc waits this long for it on cgroup v2, and under a second on v1. */
const FREEZE = { againMs: 100, forMs: 10_000, gaveUp: 'unable to freeze' };
const GONE_LOOK_MS = 2;
/** Docker wants an image, though all of a computer's files come from the runtime. */
const EMPTY = { repo: 'casulo/empty', tag: 'latest' };
const RUN_ATTEMPTS = 3;
const LAST_WORDS = { lines: 3, characters: 300 };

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
    private readonly firewalls: Firewalls,
  ) {
    this.surveyor = new Surveyor(docker, (resolvers) => firewalls.setResolvers(resolvers));
  }

  async list(): Promise<Map<string, Listed>> {
    const filters = { label: [`casulo.node=${this.owner.nodeId}`] };
    const containers = await ask(this.docker.listContainers({ all: true, filters }));
    // A computer's own container comes last, and so counts, if one that was renamed for removal is still there.
    return new Map(
      containers
        .toSorted((a, b) => a.Created - b.Created)
        .map(({ Labels, State }) => [
          Labels['casulo.computer'] ?? '',
          { state: toState(State), disposable: DATA_DIR_LABEL in Labels },
        ]),
    );
  }

  async inspect(computerId: string): Promise<Container | undefined> {
    const found = await this.own(computerId);
    return found && { state: toState(found.State.Status), pid: found.State.Pid };
  }

  async run(computerId: string, size: Size, limits: Size, root: Root): Promise<void> {
    const create = (): Promise<Docker.Container> =>
      this.docker.createContainer({
        name: nameOf(computerId),
        Image: `${EMPTY.repo}:${EMPTY.tag}`,
        Labels: {
          'casulo.computer': computerId,
          'casulo.installation': this.owner.installationId,
          'casulo.node': this.owner.nodeId,
          [DATA_DIR_LABEL]: this.site.dataDir,
        },
        ...containerSettings(root, limitsOf(limits, this.shareScale), this.site),
      });
    const record = startRecord(root, size, this.site);
    // It may have a container already. And a prune may take the image, or the new container before it runs.
    for (let attempt = 1; ; attempt++) {
      const harmless = attempt < RUN_ATTEMPTS ? [NOT_FOUND, CONFLICT] : [];
      const container = await askUnless(harmless, create());
      if (container) {
        await this.disconnect(computerId);
        const start = (): Promise<boolean> => succeeds(harmless, container.start());
        if (await withStartRecord(container.id, record, start)) break;
      }
      await Promise.all([this.remove(computerId), this.ensureEmptyImage()]);
    }
    await this.correctShares(computerId);
  }

  async setFirewall(computerId: string, network: readonly string[]): Promise<void> {
    const found = await ask(this.container(computerId).inspect());
    const untouched = DATA_DIR_LABEL in found.Config.Labels;
    const { Pid: pid } = found.State;
    const around = await this.surveyor.around(found, untouched);
    await this.firewalls.set({ computerId, containerId: found.Id, pid }, network, around);
    if (!(BRIDGE in found.NetworkSettings.Networks)) {
      await askUnless([NOT_FOUND], this.docker.getNetwork(BRIDGE).connect({ Container: found.Id }));
      if (untouched) this.surveyor.onceJoined(found);
    }
    if (untouched)
      rewrite(pid, [{ name: RESOLV_CONF, text: resolvConfFor(found, parseTermsNetwork(network).internet) }]);
  }

  async pause(computerId: string): Promise<void> {
    for (const giveUpAt = clock.monotonic() + FREEZE.forMs; ; await clock.sleep(FREEZE.againMs)) {
      try {
        return void (await ask(this.container(computerId).pause()));
      } catch (error) {
        if (!messageOf(error).includes(FREEZE.gaveUp) || clock.monotonic() > giveUpAt) throw error;
      }
    }
  }

  async unpause(computerId: string): Promise<void> {
    await ask(this.container(computerId).unpause());
  }

  async kill(computerId: string): Promise<void> {
    // Docker's own wait could outlast a `docker restart`, and then wait for the run that follows.
    await repeatUntil(async () => {
      await askUnless([NOT_FOUND, CONFLICT], this.container(computerId).kill());
      return !(await this.inspect(computerId))?.pid;
    });
    // Then a `docker start` gives it no network either.
    await this.disconnect(computerId);
  }

  async setLimits(computerId: string, size: Size): Promise<void> {
    await ask(this.container(computerId).update(limitsOf(size, this.shareScale)));
    if (!this.shareScale) await this.correctShares(computerId);
  }

  async remove(computerId: string, { hurry = false } = {}): Promise<void> {
    const found = hurry ? await this.own(computerId) : undefined;
    if (!found?.State.Pid) return this.removeAll(computerId);
    // Docker tidies up for a tenth of a second after the processes have gone, and keeps the name meanwhile.
    const container = this.docker.getContainer(found.Id);
    await askUnless([NOT_FOUND, CONFLICT], container.rename({ name: leavingName(computerId, found.Id) }));
    const removal = { over: false };
    const removing = succeeds([NOT_FOUND, CONFLICT], container.remove({ force: true, v: true }));
    void Promise.allSettled([removing]).then(() => (removal.over = true));
    while (existsSync(`/proc/${found.State.Pid}`)) {
      if (removal.over) return this.removeAll(computerId);
      await clock.sleep(GONE_LOOK_MS);
    }
  }

  async lastWords(computerId: string): Promise<string> {
    const logs = this.container(computerId).logs({ stderr: true, tail: LAST_WORDS.lines, follow: false });
    const frames = Buffer.from((await askUnless([NOT_FOUND, CONFLICT], logs)) ?? '');
    let text = '';
    for (let at = 0; at + 8 <= frames.length; at += 8 + frames.readUInt32BE(at + 4))
      text += frames.toString('utf8', at + 8, at + 8 + frames.readUInt32BE(at + 4));
    return text.replace(/[\s\p{Cc}]+/gu, ' ').slice(-LAST_WORDS.characters);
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

  /** A prune may delete it at any time. */
  private async ensureEmptyImage(): Promise<void> {
    if (await askUnless([NOT_FOUND], this.docker.getImage(`${EMPTY.repo}:${EMPTY.tag}`).inspect())) return;
    const answer = await ask(this.docker.importImage(Readable.from([Buffer.alloc(1024)]), EMPTY));
    await ask(followEngine(answer, { step: () => undefined, detail: () => undefined }));
  }

  private async disconnect(computerId: string): Promise<void> {
    const found = await askUnless([NOT_FOUND], this.container(computerId).inspect());
    for (const name of Object.keys(found?.NetworkSettings.Networks ?? {})) {
      await askUnless([NOT_FOUND], this.docker.getNetwork(name).disconnect({ Container: found?.Id }));
    }
  }

  /** Also one that was renamed for removal. An operator's copy of a container has its labels, but not its name. */
  private removeAll(computerId: string): Promise<void> {
    const filters = { label: [`casulo.computer=${computerId}`] };
    const isIt = ({ Id, Names, Labels }: Docker.ContainerInfo): boolean =>
      this.owns(Labels) && [nameOf(computerId), leavingName(computerId, Id)].some((name) => Names.includes(`/${name}`));
    return repeatUntil(async () => {
      const found = (await ask(this.docker.listContainers({ all: true, filters }))).filter(isIt);
      const removals = found.map(({ Id }) => this.docker.getContainer(Id).remove({ force: true, v: true }));
      // The conflict is with another removal, such as a prune's.
      return (await Promise.all(removals.map((removal) => succeeds([NOT_FOUND, CONFLICT], removal)))).every(Boolean);
    });
  }

  private async own(computerId: string): Promise<Docker.ContainerInspectInfo | undefined> {
    const found = await askUnless([NOT_FOUND], this.container(computerId).inspect());
    return found && this.owns(found.Config.Labels) ? found : undefined;
  }

  /**
   * If two nodes share an engine, the container of a computer that has moved has the name that its old copy would.
   * The orphans of this node's data folder are its own too.
   */
  private owns(labels: Record<string, string>): boolean {
    const { dataDir } = this.site;
    return labels['casulo.node'] === this.owner.nodeId || (labels[DATA_DIR_LABEL] ?? dataDir) === dataDir;
  }

  private container(computerId: string): Docker.Container {
    return this.docker.getContainer(nameOf(computerId));
  }
}

const leavingName = (computerId: string, containerId: string): string =>
  `${nameOf(computerId)}-${containerId.slice(0, 12)}`;

async function repeatUntil(stopped: () => Promise<boolean>): Promise<void> {
  for (const giveUpAt = clock.monotonic() + KILL.forMs; !(await stopped()); await clock.sleep(KILL.againMs)) {
    if (clock.monotonic() > giveUpAt)
      throw new CasuloError('NODE_UNAVAILABLE', "The node's Docker engine does not stop the computer. Try again soon.");
  }
}

function toState(status: string): ContainerState {
  return status === 'running' || status === 'paused' ? status : 'exited';
}

async function* parseEvents(input: NodeJS.ReadableStream, nodeId: string): AsyncGenerator<EngineEvent> {
  for await (const line of createInterface({ input })) {
    const { Type, Action, Actor } = JSON.parse(line) as {
      Type: string;
      Action: string;
      Actor: { Attributes: Record<string, string> };
    };
    const computerId = Actor.Attributes['casulo.computer'] ?? '';
    if (Type === 'image') yield { computerId: '', action: IMAGE_EVENT };
    // One that was renamed for removal is no longer the computer's.
    else if (Actor.Attributes['casulo.node'] === nodeId && Actor.Attributes.name === nameOf(computerId))
      yield { computerId, action: Action };
  }
}
