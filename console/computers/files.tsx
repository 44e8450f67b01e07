import type { VNode } from 'preact';
import { useEffect, useState } from 'preact/hooks';
import { type FileInfo, FileType } from '../../shared/api.js';
import { showName } from '../../shared/file-names.js';
import { MIB } from '../../shared/units.js';
import { link, pageToken, query } from '../address.js';
import { api } from '../api.js';
import { ConfirmButton, Pager, SearchBox } from '../controls.js';
import { useLive } from '../live.js';
import { Empty, Loaded, Problem, Table, When } from '../parts.js';
import { formatSize } from '../text.js';
import { FileLink } from './file-link.js';
import { download } from './transfers.js';
import { UploadButton } from './uploads.js';

const PAGE_ENTRIES = 250;
const SHOWN_BYTES = MIB / 4;

interface Place {
  computerId: string;
  path: string;
}
/** `next` is the token of the page after this one: how many entries come before it. */
type Folder = { entries: FileInfo[]; next: string };
type Text = { file: FileInfo; text: string };

const folded = (text: string): string => text.normalize().toLowerCase();

async function readFolder(place: Place, search: string, skip: number, signal: AbortSignal): Promise<Folder> {
  const entries: FileInfo[] = [];
  let matches = 0;
  for await (const { files } of api.files.listFolder(place, { signal })) {
    for (const file of files) {
      if (!folded(showName(file.name)).includes(folded(search)) || matches++ < skip) continue;
      if (entries.length === PAGE_ENTRIES) return { entries, next: String(skip + PAGE_ENTRIES) };
      entries.push(file);
    }
  }
  return { entries, next: '' };
}

async function readText(place: Place, signal: AbortSignal): Promise<string> {
  const decoder = new TextDecoder();
  let text = '';
  for await (const { data } of api.files.readFile({ ...place, length: SHOWN_BYTES }, { signal })) {
    if ((text += decoder.decode(data, { stream: true })).length > SHOWN_BYTES) break;
  }
  return text;
}

const linkTo = (computerId: string, path: string): string =>
  link('computers', computerId, 'files', ...path.slice(1).split('/'));

function Preview({ file, text }: Text): VNode {
  if (!text) return <Empty>The file is empty.</Empty>;
  if (text.includes('\0'))
    return <Empty>This file of {formatSize(file.sizeBytes)} is not text. Download it to see it.</Empty>;
  return (
    <>
      <pre class="card" tabIndex={0}>
        {text}
      </pre>
      {file.sizeBytes > SHOWN_BYTES && (
        <p class="quiet">This is its beginning. Download it for all {formatSize(file.sizeBytes)}.</p>
      )}
    </>
  );
}

interface RowProps {
  computerId: string;
  entry: FileInfo;
  onDownload: () => void;
  onLink: () => void;
  onRemoved: () => void;
}

function Row({ computerId, entry, onDownload, onLink, onRemoved }: RowProps): VNode {
  const { path, type, linkTarget, modifyTime } = entry;
  const [name, isFolder] = [showName(entry.name), type === FileType.FOLDER];
  const remove = (): Promise<void> => api.files.removeFile({ computerId, path, recursive: isFolder }).then(onRemoved);
  return (
    <tr>
      <td class="name">
        <a href={linkTo(computerId, path)}>
          {name}
          {isFolder && '/'}
        </a>
        {linkTarget && <span class="quiet"> → {showName(linkTarget)}</span>}
      </td>
      <td>{type === FileType.FILE && formatSize(entry.sizeBytes)}</td>
      <td>
        <When time={modifyTime} />
      </td>
      <td>
        <div class="actions">
          {type === FileType.FILE && (
            <>
              <button class="plain" aria-label={`Download ${name}`} onClick={onDownload}>
                Download
              </button>
              <button class="plain" aria-label={`Copy link to ${name}`} onClick={onLink}>
                Copy link
              </button>
            </>
          )}
          <ConfirmButton verb="Delete" about={name} action={remove}>
            Delete <strong>{showName(path)}</strong>
            {isFolder && ', and all that it holds'}? This cannot be undone.
          </ConfirmButton>
        </div>
      </td>
    </tr>
  );
}

export function Files({ computerId, path }: Place): VNode {
  const [search, page] = [query().get('search') ?? '', pageToken()];
  const [reads, setReads] = useState(0);
  const [error, setError] = useState<Error>();
  const [linked, setLinked] = useState<string>();
  const readAgain = (): void => setReads((count) => count + 1);
  useEffect(() => {
    addEventListener('uploaded', readAgain);
    return () => removeEventListener('uploaded', readAgain);
  }, []);
  // Only when asked: reading again and again would keep the computer awake.
  const live = useLive<Folder | Text>(
    async (_, signal) => {
      const place = { computerId, path };
      const file = (await api.files.statFile({ ...place, followLinks: true }, { signal })).file as FileInfo;
      if (file.type === FileType.FOLDER) return readFolder(place, search, Number(page), signal);
      return { file, text: await readText(place, signal) };
    },
    [search, page, reads],
    0,
  );
  const save = (file: FileInfo): void => {
    setError(undefined);
    download(computerId, file.path, showName(file.name)).catch(setError);
  };
  const [names, contents] = [path.split('/').filter(Boolean), live.value];
  return (
    <>
      <div class="toolbar">
        <nav class="path" aria-label="Path">
          {['/', ...names].map((name, at) => (
            <a href={linkTo(computerId, `/${names.slice(0, at).join('/')}`)}>{showName(name)}</a>
          ))}
        </nav>
        {contents && 'entries' in contents && (
          <>
            <SearchBox aria-label="Find by name" placeholder="Find by name" />
            <UploadButton computerId={computerId} folder={path} onError={setError} />
          </>
        )}
        {contents && 'file' in contents && (
          <>
            <button onClick={() => save(contents.file)}>Download</button>
            <button onClick={() => setLinked(path)}>Copy link</button>
          </>
        )}
        <button onClick={readAgain}>Refresh</button>
      </div>
      <Problem error={error} />
      {linked && <FileLink computerId={computerId} path={linked} onClose={() => setLinked(undefined)} />}
      <Loaded live={live}>
        {(shown) =>
          'file' in shown ? (
            <Preview {...shown} />
          ) : (
            <>
              {shown.entries.length > 0 ? (
                <Table head={['Name', 'Size', 'Changed', '']}>
                  {shown.entries.map((entry) => (
                    <Row
                      key={entry.path}
                      {...{ computerId, entry }}
                      onDownload={() => save(entry)}
                      onLink={() => setLinked(entry.path)}
                      onRemoved={readAgain}
                    />
                  ))}
                </Table>
              ) : (
                <Empty>
                  {page ? 'There are no more.' : search ? `No name here has “${search}”.` : 'The folder is empty.'}
                </Empty>
              )}
              <Pager next={shown.next} />
            </>
          )
        }
      </Loaded>
    </>
  );
}
