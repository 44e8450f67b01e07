import type { VNode } from 'preact';
import { useState } from 'preact/hooks';
import { api } from '../api.js';
import type { Refused } from '../connection.js';
import { Confirm } from '../controls.js';
import { useEvents } from '../live.js';
import { dismiss, upload, uploads } from './transfers.js';

const NAMED_FILES = 5;

export function UploadButton({
  computerId,
  folder,
  onError,
}: {
  computerId: string;
  folder: string;
  onError: (error: Error) => void;
}): VNode {
  const [clashing, setClashing] = useState<File[]>([]);
  const pathOf = ({ name }: File): string => `${folder.replace(/\/$/, '')}/${name}`;
  const send = (file: File): void => upload(computerId, pathOf(file), file);
  const exists = (file: File): Promise<boolean> =>
    api.files.statFile({ computerId, path: pathOf(file) }).then(
      () => true,
      (error: Refused) => (error.reason === 'FILE_NOT_FOUND' ? false : Promise.reject(error)),
    );
  const choose = async (input: HTMLInputElement): Promise<void> => {
    const [files, found] = [[...(input.files ?? [])], [] as File[]];
    // Or choosing the same file again would be no change.
    input.value = '';
    for (const file of files) {
      if (await exists(file)) found.push(file);
      else send(file);
    }
    setClashing(found);
  };
  const names = clashing.slice(0, NAMED_FILES).map(({ name }) => name);
  if (clashing.length > NAMED_FILES) names.push(`${clashing.length - NAMED_FILES} more`);
  return (
    <>
      <label class="button">
        Upload
        <input type="file" multiple onChange={({ currentTarget }) => void choose(currentTarget).catch(onError)} />
      </label>
      {clashing.length > 0 && (
        <Confirm verb="Replace" action={() => clashing.forEach(send)} onClose={() => setClashing([])}>
          This folder already has <strong>{new Intl.ListFormat('en').format(names)}</strong>. Replace{' '}
          {clashing.length === 1 ? 'it' : 'them'}?
        </Confirm>
      )}
    </>
  );
}

/** The upload under way, and those that failed. */
export function Uploads(): VNode {
  useEvents('uploads');
  const [running, ...waiting] = [...uploads].filter(({ error }) => !error);
  return (
    <div class="uploads">
      {[...uploads].map(
        (one) =>
          one.error && (
            <p class="notice bad" role="alert">
              The upload of {one.file.name} failed. {one.error.message}{' '}
              <button onClick={() => dismiss(one)}>Dismiss</button>
            </p>
          ),
      )}
      {running && (
        <p class="notice">
          Uploading {running.file.name}
          {waiting.length > 0 && `, and then ${waiting.length} more`}{' '}
          <progress value={running.sentBytes} max={running.file.size || 1} aria-label="Sent" />{' '}
          <button onClick={() => [running, ...waiting].forEach(dismiss)}>Cancel</button>
        </p>
      )}
    </div>
  );
}
