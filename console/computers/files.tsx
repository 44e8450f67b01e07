import type { VNode } from 'preact';
import { useState } from 'preact/hooks';
import { type FileInfo, FileType } from '../../shared/api.js';
import { formatMemory, MIB } from '../../shared/units.js';
import { api } from '../api.js';
import { useLive } from '../live.js';
import { Empty, Loaded, Table, When } from '../parts.js';

const SHOWN_ENTRIES = 1000;
const SHOWN_BYTES = MIB / 4;

type Contents = { entries: FileInfo[]; cut: boolean } | { text: string; cut: boolean };

async function open(computerId: string, path: string): Promise<Contents> {
  const { file } = await api.files.statFile({ computerId, path, followLinks: true });
  if (file?.type === FileType.FOLDER) {
    const entries: FileInfo[] = [];
    for await (const { files } of api.files.listFolder({ computerId, path }))
      if (entries.push(...files) > SHOWN_ENTRIES) break;
    return { entries: entries.slice(0, SHOWN_ENTRIES), cut: entries.length > SHOWN_ENTRIES };
  }
  const decoder = new TextDecoder();
  let text = '';
  for await (const { data } of api.files.readFile({ computerId, path, length: SHOWN_BYTES })) {
    if ((text += decoder.decode(data, { stream: true })).length > SHOWN_BYTES) break;
  }
  return { text, cut: (file?.sizeBytes ?? 0) > SHOWN_BYTES };
}

const sizeOf = ({ sizeBytes }: FileInfo): string =>
  sizeBytes >= MIB
    ? formatMemory(sizeBytes)
    : sizeBytes >= 1024
      ? `${Math.round(sizeBytes / 1024)} KB`
      : `${sizeBytes} B`;

function show(contents: Contents, go: (path: string) => void): VNode {
  if ('text' in contents) {
    if (!contents.text) return <Empty>The file is empty.</Empty>;
    if (contents.text.includes('\0'))
      return (
        <Empty>
          This is not text. Fetch it with <code>casulo cp</code>.
        </Empty>
      );
    return (
      <pre class="card" tabIndex={0}>
        {contents.text}
      </pre>
    );
  }
  if (contents.entries.length === 0) return <Empty>The folder is empty.</Empty>;
  return (
    <Table head={['Name', 'Size', 'Changed']}>
      {contents.entries.map((entry) => (
        <tr key={entry.path}>
          <td class="name">
            <button class="plain" onClick={() => go(entry.path)}>
              {entry.name}
              {entry.type === FileType.FOLDER && '/'}
            </button>
            {entry.linkTarget && <span class="quiet"> → {entry.linkTarget}</span>}
          </td>
          <td>{entry.type === FileType.FILE && sizeOf(entry)}</td>
          <td>
            <When time={entry.modifyTime} />
          </td>
        </tr>
      ))}
    </Table>
  );
}

export function Files({ computerId }: { computerId: string }): VNode {
  const [path, setPath] = useState('/workspace');
  // Once only: reading again and again would keep the computer awake.
  const live = useLive(() => open(computerId, path), [path], 0);
  const names = path.split('/').filter(Boolean);
  return (
    <>
      <nav class="path" aria-label="Path">
        {['/', ...names].map((name, at) => (
          <button class="plain" onClick={() => setPath(`/${names.slice(0, at).join('/')}`)}>
            {name}
          </button>
        ))}
      </nav>
      <Loaded live={live}>
        {(contents) => (
          <>
            {show(contents, setPath)}
            {contents.cut && <p class="quiet">Only the beginning is shown.</p>}
          </>
        )}
      </Loaded>
    </>
  );
}
