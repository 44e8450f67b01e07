// What the kernel itself counts for the fleet's computers, read with no help from Casulo.
import { existsSync, readFileSync } from 'node:fs';

const ROOT = '/sys/fs/cgroup';
const V2 = existsSync(`${ROOT}/cgroup.controllers`);
const LOOK_MS = 100;
const LIST_MS = 500;

/** Undefined once it is gone. */
function read(path) {
  try {
    return readFileSync(path, 'utf8');
  } catch {
    return undefined;
  }
}

/** The folder of the container's own cgroup, above those of its commands. */
function folderOf(pid, containerId, controller) {
  const lines = read(`/proc/${pid}/cgroup`)?.split('\n') ?? [];
  const line = lines.find((each) =>
    V2 ? each.startsWith('0::') : each.split(':')[1]?.split(',').includes(controller),
  );
  const path = line?.match(new RegExp(`:(/.*?${containerId}[^/]*)`))?.[1];
  return path && `${ROOT}${V2 ? '' : `/${controller}`}${path}`;
}

export class CgroupCounts {
  /** By container, since a computer has a new one for each boot. */
  #boots = new Map();
  #timers;

  constructor(fleet) {
    this.#timers = [
      setInterval(() => fleet.hosts.forEach((host) => this.#list(host).catch(() => undefined)), LIST_MS),
      setInterval(() => this.#look(), LOOK_MS),
    ];
  }

  async #list(host) {
    for (const { Id, Labels, State } of await host.containers()) {
      if (this.#boots.has(Id) || State !== 'running') continue;
      const { Pid, StartedAt } = (await host.docker.getContainer(Id).inspect()).State;
      const [cpu, freezer] = ['cpuacct', 'freezer'].map((controller) => folderOf(Pid, Id, controller));
      const boot = { computerId: Labels['casulo.computer'], cpu, freezer, cpuSeconds: 0, thawed: [] };
      if (cpu && !this.#boots.has(Id)) this.#boots.set(Id, { ...boot, lookedAt: Date.parse(StartedAt) });
    }
  }

  #look() {
    for (const boot of this.#boots.values()) {
      const usage = !boot.gone && read(`${boot.cpu}/${V2 ? 'cpu.stat' : 'cpuacct.usage'}`);
      if ((boot.gone = !usage)) continue;
      boot.cpuSeconds = V2 ? Number(/usage_usec (\d+)/.exec(usage)[1]) / 1e6 : Number(usage) / 1e9;
      const state = read(`${boot.freezer}/${V2 ? 'cgroup.freeze' : 'freezer.state'}`);
      const [from, to, last] = [boot.lookedAt, Date.now(), boot.thawed.at(-1)];
      boot.lookedAt = to;
      if (!/^(0|THAWED)/.test(state)) continue;
      if (last?.[1] === from) last[1] = to;
      else boot.thawed.push([from, to]);
    }
  }

  /** `createdAt` has each computer that a conversation has had. Until then a warm one ran for nobody. */
  stop(createdAt) {
    this.#timers.forEach(clearInterval);
    const sums = { cpuSeconds: 0, seconds: 0 };
    for (const { computerId, cpuSeconds, thawed } of this.#boots.values()) {
      if (!createdAt.has(computerId)) continue;
      sums.cpuSeconds += cpuSeconds;
      for (const [from, to] of thawed)
        sums.seconds += Math.max(0, to - Math.max(from, createdAt.get(computerId))) / 1000;
    }
    return sums;
  }
}
