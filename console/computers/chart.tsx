import type { VNode } from 'preact';
import type { MemoryPoint, PastEvent } from '../../shared/console-protocol.js';
import { formatMemory, MIB } from '../../shared/units.js';
import { Empty } from '../parts.js';

const BOX = { width: 1000, height: 220, left: 64, right: 16, top: 26, bottom: 28 };
/** A kill that stops the computer comes after its last sample. */
const KILL_AFTER_SAMPLE_MS = 2000;

const byTime = (a: MemoryPoint, b: MemoryPoint): number => a.timeMs - b.timeMs;

function pointOf({ time, data }: PastEvent): MemoryPoint {
  const { memoryBytes = 0, memoryLimitBytes = 0 } = data?.usage ?? {};
  return { timeMs: time?.getTime() ?? 0, usedMib: memoryBytes / MIB, limitMib: memoryLimitBytes / MIB, afterGap: true };
}

/** The stretches of time through which the computer ran and was sampled. A kill outside them all is in none. */
function runsOf(points: MemoryPoint[], kills: MemoryPoint[]): MemoryPoint[][] {
  const runs: MemoryPoint[][] = [];
  for (const point of points) {
    if (point.afterGap || runs.length === 0) runs.push([]);
    runs.at(-1)?.push(point);
  }
  for (const kill of kills) {
    const run = runs.findLast(([first = kill]) => first.timeMs <= kill.timeMs);
    if (run?.some(({ timeMs }) => timeMs + KILL_AFTER_SAMPLE_MS >= kill.timeMs)) run.push(kill);
  }
  return runs.map((run) => run.sort(byTime));
}

/** A kill falls between two samples, and outlasts a coordinator's memory of them, so it is drawn from its event. */
export function Chart({ points, events }: { points: MemoryPoint[]; events: PastEvent[] }): VNode {
  const kills = events.filter(({ type }) => type === 'memory.exhausted').map(pointOf);
  const all = [...points, ...kills].sort(byTime);
  const [first, last] = [all[0], all.at(-1)];
  if (!first || !last)
    return (
      <Empty>It has not run since this coordinator started or since it was archived, so there are no samples.</Empty>
    );

  const most = Math.max(...all.flatMap(({ usedMib, limitMib }) => [usedMib, limitMib]));
  const [right, floor] = [BOX.width - BOX.right, BOX.height - BOX.bottom];
  const x = (timeMs: number): number =>
    BOX.left + ((timeMs - first.timeMs) / (last.timeMs - first.timeMs || 1)) * (right - BOX.left);
  const y = (mib: number): number => floor - (mib / most) * (floor - BOX.top);
  const draw = (run: MemoryPoint[]): VNode => {
    const [from = first, to = last] = [run[0], run.at(-1)];
    const used = run.map(({ timeMs, usedMib }) => `L${x(timeMs)},${y(usedMib)}`).join(' ');
    const limit = run.map(({ timeMs, limitMib }) => `H${x(timeMs)} V${y(limitMib)}`).join(' ');
    return (
      <>
        <path class="area" d={`M${x(from.timeMs)},${floor} ${used} L${x(to.timeMs)},${floor}`} />
        <path class="used" d={`M${x(from.timeMs)},${y(from.usedMib)} ${used}`} />
        <path class="limit" d={`M${x(from.timeMs)},${y(from.limitMib)} ${limit}`} />
      </>
    );
  };
  const show = (mib: number): string => formatMemory(mib * MIB);
  const clock = ({ timeMs }: MemoryPoint): string =>
    new Date(timeMs).toLocaleString([], { dateStyle: 'short', timeStyle: 'medium' });
  const label = `Memory: at most ${show(Math.max(...all.map(({ usedMib }) => usedMib)))}, with a limit of ${show(last.limitMib)}. Kills: ${kills.length}.`;
  return (
    <figure class="card chart">
      <svg viewBox={`0 0 ${BOX.width} ${BOX.height}`} role="img" aria-label={label}>
        {[0, most / 2, most].map((mib) => (
          <>
            <path class="grid" d={`M${BOX.left},${y(mib)} H${right}`} />
            <text x={BOX.left - 10} y={y(mib) + 4} text-anchor="end">
              {show(mib)}
            </text>
          </>
        ))}
        {runsOf(points, kills).map(draw)}
        {kills.map((kill) => (
          <circle class="kill" cx={x(kill.timeMs)} cy={y(kill.usedMib)} r="6">
            <title>Killed at {clock(kill)}</title>
          </circle>
        ))}
        <text x={BOX.left} y={BOX.height - 8}>
          {clock(first)}
        </text>
        <text x={right} y={BOX.height - 8} text-anchor="end">
          {clock(last)}
        </text>
      </svg>
      <figcaption>
        <span class="used">In use</span> <span class="limit">Limit</span>{' '}
        {kills.length > 0 && <span class="kill">Killed</span>}
      </figcaption>
    </figure>
  );
}
