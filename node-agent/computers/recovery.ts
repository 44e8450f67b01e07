// Beside each disk is a copy of its computer's record, from which a node whose database was lost finds it again.
import { ComputerState } from '../../shared/api.js';
import type { Host } from '../host.js';
import { type ComputerRecord, newRecord, type StoredRecord, toStored } from './record.js';

const LABEL_AFTER_MS = 100;

type Label = Pick<
  ComputerRecord,
  'size' | 'terms' | 'boot' | 'sequence' | 'runningMs' | 'earlierCpuSeconds' | 'image' | 'copyId'
>;

export function labelOf(record: Label & Pick<ComputerRecord, 'baseSize'>): Label {
  const { size, baseSize, terms, boot, sequence, runningMs, earlierCpuSeconds, image, copyId } = record;
  return { size: baseSize ?? size, terms, boot, sequence, runningMs, earlierCpuSeconds, image, copyId };
}

/** A moment after a start, so that its flushes do not hold up the first command. */
export async function labelSoon({ clock, disks, log }: Host, record: ComputerRecord): Promise<void> {
  const gone = (): boolean => record.state.is === 'discarded';
  await clock.sleep(LABEL_AFTER_MS);
  if (gone()) return;
  await disks.label(record.id, labelOf(record)).catch((error: unknown) => {
    if (!gone()) log.warn({ computerId: record.id, err: error }, "a disk's label could not be written");
  });
}

/** Before the records are read. A disk that has neither a record nor a label was never anyone's, or was being deleted. */
export async function recoverDisks({ disks, store, log }: Host): Promise<void> {
  const records = new Map(store.computers<StoredRecord>().map((record) => [record.id, record]));
  for (const [id, label] of disks.labels<Label>()) {
    const record = records.get(id);
    const whole = record && record.state !== ComputerState.STARTING && record.state !== ComputerState.DISCARDED;
    if (!label || !disks.has(id)) {
      if (!record) await disks.remove(id);
      else if (whole && record.image && disks.has(id)) await disks.label(id, labelOf(record));
    } else if (!record || (whole && !record.image)) {
      // Its terms may have changed since, so only the coordinator's word starts it.
      // It may have started once more since, and its next boot must not be taken for that one.
      const stopped = { state: ComputerState.STOPPED, sealed: true, boot: label.boot + 1 };
      // The second: its migration was complete but for the record, or the database is from before that.
      const found: StoredRecord =
        record?.state === stopped.state
          ? { ...record, image: label.image }
          : { ...toStored(newRecord(id, label.size)), ...label, ...stopped };
      store.saveComputer(found);
      log.warn({ computerId: id }, 'found a disk that the database lacks');
    }
  }
  store.flush();
}
