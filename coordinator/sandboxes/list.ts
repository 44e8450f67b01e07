import type { ListSandboxesRequest } from '../../shared/api.js';
import { checkTime, readPage } from '../checks.js';
import type { ComputerRow } from '../store/rows.js';
import type { Store } from '../store/store.js';
import { labelsOf } from './metadata.js';

const BATCH = 200;
/** One call reads no more than this. */
const MOST_ROWS = 10_000;

/** The indexes answer for the state and for metadata that are labels. The other filters are tried on each row. */
export async function listSandboxes(
  store: Store,
  tenant: string,
  { metadata, running, template, sinceTime, oldestFirst, ...paging }: ListSandboxesRequest,
): Promise<{ rows: ComputerRow[]; nextPageToken: string }> {
  const since = checkTime('since_time', sinceTime) ?? 0;
  const wanted = ({ sandbox, createdAt }: ComputerRow): boolean =>
    Math.floor(createdAt) >= since &&
    (!template || sandbox?.template === template) &&
    Object.entries(metadata).every(([name, value]) => sandbox?.metadata[name] === value);
  let stoppedAt: number | undefined;
  const request = { ...paging, agentId: '', conversationId: '', labels: labelsOf(metadata) };
  const page = await readPage(tenant, request, async ({ labels = {}, before: from, limit }) => {
    const found: ComputerRow[] = [];
    for (let read = 0, size = limit; found.length < limit; read += size, size = BATCH) {
      if (read >= MOST_ROWS) return ((stoppedAt = from), found);
      const rows = await store.sandboxes.page({ tenant, labels, running, oldestFirst, from, limit: size });
      found.push(...rows.filter(wanted));
      if (rows.length < size) break;
      from = rows.at(-1)?.position;
    }
    return found;
  });
  return { rows: page.rows, nextPageToken: page.nextPageToken || String(stoppedAt ?? '') };
}
