// The days that a page is about, kept in the address as `from` and `to`. They are UTC's, so a month is the same for all.
import type { VNode } from 'preact';
import { changeQuery, query } from './address.js';

const DAY_MS = 86_400_000;

type Days = [first: string, last: string];

function presets(): Record<'Today' | 'Last 7 days' | 'This month' | 'Last month', Days> {
  const now = new Date();
  const day = (months: number, date: number): string =>
    new Date(Date.UTC(now.getUTCFullYear(), now.getUTCMonth() + months, date)).toISOString().slice(0, 10);
  const today = day(0, now.getUTCDate());
  return {
    Today: [today, today],
    'Last 7 days': [day(0, now.getUTCDate() - 6), today],
    'This month': [day(0, 1), day(1, 0)],
    'Last month': [day(-1, 1), day(0, 0)],
  };
}

export interface Period {
  days: Days;
  beginTime: Date;
  /** It is not part of the period. */
  endTime: Date;
}

export function askedPeriod(usual: keyof ReturnType<typeof presets>): Period {
  const asked = (name: string): string | undefined => {
    const day = query().get(name) ?? '';
    return /^\d{4}-\d\d-\d\d$/.test(day) && Date.parse(day) >= 0 ? day : undefined;
  };
  const [first, last] = presets()[usual];
  const days: Days = [asked('from') ?? first, asked('to') ?? last];
  return { days, beginTime: new Date(days[0]), endTime: new Date(Date.parse(days[1]) + DAY_MS) };
}

export function PeriodPicker({ period: { days } }: { period: Period }): VNode {
  const choose = ([first, last]: Days): void => {
    changeQuery('from', first);
    changeQuery('to', last);
  };
  // Left to the browser while a person types, since the days on the way, such as those of the year 20, are not taken.
  const input = (name: string, day: string): VNode => (
    <input
      type="date"
      ref={(element) => void (element && element !== document.activeElement && (element.value = day))}
      onChange={({ currentTarget }) => changeQuery(name, currentTarget.value)}
    />
  );
  return (
    <div class="toolbar">
      <label class="inline">From {input('from', days[0])}</label>
      <label class="inline">through {input('to', days[1])}</label>
      <span class="quiet">UTC</span>
      {Object.entries(presets()).map(([name, preset]) => (
        <button aria-pressed={preset.join() === days.join()} onClick={() => choose(preset)}>
          {name}
        </button>
      ))}
      {days[0] > days[1] && (
        <span class="bad" role="alert">
          The period ends before it begins.
        </span>
      )}
    </div>
  );
}
