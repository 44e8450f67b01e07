import type { Command } from 'commander';
import { TokenRole, type UsageSum } from '../../client/index.js';
import { withClient } from '../connect.js';
import { toCsv } from '../csv.js';
import type { ConnectFlags } from '../flags.js';
import { decimal, note, printable, say, sayJson, sayTable } from '../output.js';
import { type Period, utc } from '../times.js';

interface Flags extends ConnectFlags, Period {
  month?: Period;
  by?: string[];
  agent?: string;
  label?: Record<string, string>;
  json?: boolean;
  csv?: boolean;
}

const FIGURES: { field: Exclude<keyof UsageSum, 'group'>; csv: string; head: string }[] = [
  { field: 'turns', csv: 'turns', head: 'TURNS' },
  { field: 'turnSeconds', csv: 'turn_seconds', head: 'TURN s' },
  { field: 'turnCpuSeconds', csv: 'turn_cpu_seconds', head: 'CPU s' },
  { field: 'turnGbSeconds', csv: 'turn_gb_seconds', head: 'GB-s' },
  { field: 'outsideSeconds', csv: 'outside_seconds', head: 'OUTSIDE s' },
  { field: 'outsideCpuSeconds', csv: 'outside_cpu_seconds', head: 'CPU s' },
  { field: 'outsideGbSeconds', csv: 'outside_gb_seconds', head: 'GB-s' },
  { field: 'storedGbHours', csv: 'stored_gb_hours', head: 'STORED GB-h' },
];

export async function usage(flags: Flags, command: Command): Promise<void> {
  const { since, until } = flags.month ?? flags;
  if (since && since > new Date()) command.error(`error: the period begins in the future, at ${utc(since)}.`);
  if (since && until && until <= since) command.error('error: --until must be later than --since.');
  const groupBy = flags.by ?? ['tenant'];
  const { sums, until: endTime } = await withClient(flags, async (casulo) => {
    const allTenants = !flags.tenant && (await casulo.caller()).token.role === TokenRole.ADMIN;
    return casulo.usage({ since, until, groupBy, agentId: flags.agent, labels: flags.label, allTenants });
  });
  if (flags.json) return sayJson({ beginTime: since, endTime, groupBy, sums });
  const period = `from ${utc(since) || 'the beginning'} until ${utc(endTime)}`;
  if (flags.csv) {
    note(`usage ${period}`);
    // More digits would bring an exponent.
    const rows = sums.map((sum) => [...sum.group, ...FIGURES.map(({ field }) => Number(sum[field].toFixed(6)))]);
    return void process.stdout.write(toCsv([[...groupBy, ...FIGURES.map(({ csv }) => csv)], ...rows]));
  }
  if (sums.length === 0) return say(`Nothing was used ${period}.`);
  say(`Usage ${period}\n`);
  sayUsage(groupBy, sums);
}

function sayUsage(groupBy: string[], sums: UsageSum[]): void {
  const figuresOf = (some: UsageSum[]): string[] =>
    FIGURES.map(({ field }) => {
      const total = some.reduce((sum, each) => sum + each[field], 0);
      return field === 'turns' ? String(total) : decimal(total);
    });
  const rows = sums.map((sum) => [
    ...sum.group.map((value, at) => value || (groupBy[at] === 'tenant' ? '(erased)' : '(none)')),
    ...figuresOf([sum]),
  ]);
  if (sums.length > 1) rows.push([...groupBy.map((_, at) => (at === 0 ? '(total)' : '')), ...figuresOf(sums)]);
  const heads = groupBy.map((each) => printable(each.replace(/^[a-z]+/, (kind) => kind.toUpperCase())));
  sayTable([...heads, ...FIGURES.map(({ head }) => head)], rows, { figuresFrom: groupBy.length });
}
