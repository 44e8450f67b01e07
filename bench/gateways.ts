// What links cost the active coordinator: through two gateways, beside the same served by the coordinator itself.
import assert from 'node:assert';
import { readFileSync } from 'node:fs';
import { setTimeout as sleep } from 'node:timers/promises';
import { MIB } from '../shared/units.js';
import { beginVisit } from '../test/harness/web.js';
import { atOnce, median, row, sideBySide, timed } from './measure.js';

const FILE_MIB = 128;
/** Each round lasts this long, so that the coordinator's own upkeep weighs the same in all. */
const ROUND_MS = 10_000;

/** Of all its threads. The kernel counts in hundredths of a second. */
function cpuMs({ child }) {
  const fields = readFileSync(`/proc/${child.pid}/stat`, 'utf8').split(') ')[1].split(' ');
  return 10 * (Number(fields[11]) + Number(fields[12]));
}

async function download(url, via) {
  let bytes = 0;
  for await (const data of await beginVisit(url, { via })) bytes += data.length;
  assert.equal(bytes, FILE_MIB * MIB);
}

export async function gateways(cluster) {
  const turn = await cluster.casulo.beginTurn(cluster.conversation());
  await turn.exec(`head -c ${FILE_MIB}M /dev/urandom >big`);
  const { url } = await turn.fileLink('big');
  const [direct, own] = [cluster.gateways.map(({ address }) => address), [cluster.httpAddress]];
  const fetchAll = (count, vias) => atOnce(count, 2, (at) => download(url, vias[at % vias.length]));
  const cost = async (count, vias) => {
    const before = cpuMs(cluster.coordinator);
    await Promise.all([fetchAll(count, vias), sleep(ROUND_MS)]);
    return cpuMs(cluster.coordinator) - before;
  };
  const times = await sideBySide(
    { rounds: 3 },
    () => timed(() => fetchAll(4, direct)),
    () => timed(() => fetchAll(4, own)),
  );
  const rows = [
    row('Links through two gateways, beside none', times, (ms) => `${Math.round((4000 * FILE_MIB) / ms)} MiB/s`),
  ];
  for (const count of [0, 2, 16]) {
    const used = await sideBySide(
      { rounds: 3, warmUp: 0 },
      () => cost(count, direct),
      () => cost(count, own),
    );
    const ratio = `${(median(used.casulo) / median(used.docker)).toFixed(2)}× as much`;
    rows.push(
      row(`  The coordinator's CPU in 10 s, for ${count * FILE_MIB} MiB`, used, (ms) => `${ms} ms`).with(-1, ratio),
    );
  }
  return rows;
}
gateways.settings = { gateways: 2 };
