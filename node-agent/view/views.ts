import type { Cgroup } from '../cgroups/cgroup.js';
import { read } from '../cgroups/files.js';
import { type Figures, rewrite, sizeFiles, usageFiles } from './files.js';
import { type Runner, spread } from './spread.js';

/** What one running computer sees of itself. */
export interface View {
  /** Resolves once it sees this size. `load` is how many CPUs' worth it uses. */
  show(figures: Figures, load: number): Promise<void>;
  close(): void;
}

interface Shown extends Runner {
  cgroup: Cgroup;
}

const SPREAD_MS = 500;

/** The views of a node's computers, which share its CPUs. */
export class Views {
  private readonly all = new Set<Shown>();
  private times = new Map<number, { busy: number; all: number }>();
  private busy = new Map<number, number>();
  private spreadAt = -Infinity;

  open(pid: number, cgroup: Cgroup): View {
    const own: Shown = { cgroup, count: 0, cpus: [], load: 0 };
    return {
      show: async (figures, load) => {
        const { size } = figures;
        const resized = size.cpus !== own.count;
        rewrite(pid, [...usageFiles(figures), ...(resized ? sizeFiles(size) : [])]);
        // After a restart of the node agent it already has CPUs, and systemd may have reset them.
        const now = cgroup.cpus();
        const misplaced = now.own.length !== Math.min(size.cpus, now.allowed.length);
        this.all.add(Object.assign(own, { count: size.cpus, load, cpus: now.own }));
        if (misplaced || performance.now() - this.spreadAt >= SPREAD_MS) await this.spread(now.allowed);
      },
      close: () => void this.all.delete(own),
    };
  }

  private async spread(allowed: number[]): Promise<void> {
    if (performance.now() - this.spreadAt >= SPREAD_MS) this.measure();
    const runners = [...this.all];
    const chosen = spread(runners, new Map(allowed.map((cpu) => [cpu, this.busy.get(cpu) ?? 0])));
    const moves = runners.map(async (runner, at) => {
      const cpus = chosen[at] ?? [];
      if (cpus.length > 0 && String(cpus) !== String(runner.cpus)) await runner.cgroup.keepTo((runner.cpus = cpus));
    });
    await Promise.all(moves);
  }

  private measure(): void {
    this.spreadAt = performance.now();
    for (const [, cpu, fields = ''] of read('/proc/stat').matchAll(/^cpu(\d+) (.*)$/gm)) {
      const ticks = fields.split(' ').slice(0, 8).map(Number);
      const all = ticks.reduce((sum, each) => sum + each);
      const now = { all, busy: all - (ticks[3] ?? 0) - (ticks[4] ?? 0) };
      const before = this.times.get(Number(cpu)) ?? now;
      this.times.set(Number(cpu), now);
      this.busy.set(Number(cpu), (now.busy - before.busy) / Math.max(1, now.all - before.all));
    }
  }
}
