import type { VNode } from 'preact';
import type { SumUsageRequest, Tenant, UsageSum } from '../../shared/api.js';
import { query } from '../address.js';
import { api } from '../api.js';
import { Filter, SearchBox } from '../controls.js';
import { askedLabels, LabelFilter } from '../labels.js';
import { useLive } from '../live.js';
import { Empty, Loaded, Table } from '../parts.js';
import { askedPeriod, PeriodPicker } from '../period.js';
import { formatAmount, visible } from '../text.js';
import { Quotas } from './quotas.js';

const SHOWN_SUMS = 1000;
/** A sum may read every turn of the period. */
const AGAIN_MS = 60_000;
const GROUPS: Record<string, string> = { tenant: 'Tenant', agent: 'Agent', size: 'Size' };
const COLUMNS: [name: string, field: Exclude<keyof UsageSum, 'group'>][] = [
  ['Turns', 'turns'],
  ['Seconds in turns', 'turnSeconds'],
  ['CPU seconds in turns', 'turnCpuSeconds'],
  ['GB-seconds in turns', 'turnGbSeconds'],
  ['Seconds outside', 'outsideSeconds'],
  ['CPU seconds outside', 'outsideCpuSeconds'],
  ['GB-seconds outside', 'outsideGbSeconds'],
  ['Stored GB-hours', 'storedGbHours'],
];

interface Sums {
  groupBy: string[];
  /** At most one more than are shown. */
  sums: UsageSum[];
}

async function load(request: Partial<SumUsageRequest> & { groupBy: string[] }, signal: AbortSignal): Promise<Sums> {
  const sums: UsageSum[] = [];
  for await (const more of api.usage.sumUsage(request, { signal })) {
    sums.push(...more.sums.slice(0, SHOWN_SUMS + 1 - sums.length));
    if (sums.length > SHOWN_SUMS) break;
  }
  return { groupBy: request.groupBy, sums };
}

function Amounts({ sums }: { sums: UsageSum[] }): VNode {
  return (
    <>
      {COLUMNS.map(([, field]) => {
        const amount = sums.reduce((total, sum) => total + sum[field], 0);
        return <td>{field === 'turns' ? amount.toLocaleString('en') : formatAmount(amount)}</td>;
      })}
    </>
  );
}

function SumsTable({ groupBy, sums }: Sums): VNode {
  if (sums.length === 0) return <Empty>Nothing was used in this period.</Empty>;
  const whole = sums.length <= SHOWN_SUMS;
  const groups = groupBy.map((group) => GROUPS[group] ?? visible(group.replace('label:', 'Label ')));
  return (
    <div class="sums">
      {!whole && (
        <p class="notice" role="status">
          These are only the first {SHOWN_SUMS.toLocaleString('en')} groups. <code>casulo usage</code> gives them all.
        </p>
      )}
      <Table head={[...groups, ...COLUMNS.map(([name]) => name)]}>
        {sums.slice(0, SHOWN_SUMS).map((sum) => (
          <tr>
            {sum.group.map((value) => (
              <td class="name" title={visible(value)}>
                {value ? visible(value) : <em class="quiet">none</em>}
              </td>
            ))}
            <Amounts sums={[sum]} />
          </tr>
        ))}
        {whole && sums.length > 1 && (
          <tr class="total">
            <td colSpan={groupBy.length}>Total</td>
            <Amounts sums={sums} />
          </tr>
        )}
      </Table>
    </div>
  );
}

export function Usage({ admin }: { admin: boolean }): VNode {
  const [asked, period] = [query(), askedPeriod('This month')];
  const [allTenants, label] = [admin && asked.has('all-tenants'), asked.get('by-label')];
  const groupBy = [
    ...(allTenants ? ['tenant'] : []),
    ...['agent', 'size'].filter((group) => asked.has(`by-${group}`)),
    ...(label ? [`label:${label}`] : []),
  ];
  const { beginTime, endTime } = period;
  const request = { beginTime, endTime, groupBy, allTenants, labels: askedLabels() };
  const live = useLive<Sums>(
    async (_, signal) => (beginTime < endTime ? load(request, signal) : { groupBy, sums: [] }),
    [JSON.stringify(request)],
    AGAIN_MS,
  );
  const caller = useLive(async () => (await api.usage.getCaller({})).tenant as Tenant, []);
  return (
    <>
      <h1>Usage</h1>
      <h2>Quotas, and their use now</h2>
      <Loaded live={caller}>{(tenant) => <Quotas tenant={tenant} />}</Loaded>
      <h2>Over a period</h2>
      <PeriodPicker period={period} />
      <div class="toolbar spaced">
        {admin && <Filter name="all-tenants" label="Every tenant" />}
        <Filter name="by-agent" label="By agent" />
        <Filter name="by-size" label="By size" />
        <label class="inline">
          By label <SearchBox name="by-label" placeholder="Its name" />
        </label>
        <LabelFilter />
      </div>
      <Loaded live={live}>{(sums) => <SumsTable {...sums} />}</Loaded>
      <p class="quiet">
        A computer runs outside turns until it hibernates, as an App, and to build an environment. GB-seconds are its
        seconds times its size's memory. For a spreadsheet, use <code>casulo usage --csv</code>.
      </p>
    </>
  );
}
