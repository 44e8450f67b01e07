import assert from 'node:assert';
import { writeFileSync } from 'node:fs';
import { mkdir, rm } from 'node:fs/promises';
import { join } from 'node:path';
import { run } from '../test/harness/programs.js';
import { asLong, benchOn, fill, several } from './many-files.js';
import { median, quantile, sideBySide, timed } from './measure.js';

const mib = (bytes) => `${(bytes / 2 ** 20).toFixed(1)} MiB`;
const ms = (time) => `${time.toFixed(1)} ms`;
const alone = (work, values, show) => [work, show(median(values)), show(quantile(values, 0.99)), '', '', ''];

/** 1 MiB in all, as one new file, or in 49 files all over the disk. */
const CHANGES = {
  'one file': (round) => `head -c 1M /dev/urandom >w/new-${round}`,
  '49 files': (round) => `for n in $(seq ${round} 1021 49999); do head -c 21475 /dev/urandom >w/$((n / 100))/$n; done`,
};

/** In files of 1 GiB. A cipher makes it faster than the kernel does. */
const noise = (gib) =>
  `mkdir w; for n in $(seq ${gib}); do openssl enc -aes-128-ctr -K $n -iv 0 </dev/zero 2>/dev/null | head -c 1025M >w/$n; done`;

/** The image is in the store when it returns. */
async function savesOn(cluster) {
  const { casulo, api } = cluster;
  const bench = benchOn(cluster);
  const { computerId } = await bench.turn(cluster.conversation(), 'echo >file');
  await casulo.computer(computerId).save();
  const sentBytes = async () => {
    const metrics = await (await fetch(`http://${cluster.httpAddress}/metrics`, { headers })).text();
    return Number(/^casulo_saved_bytes_total (.+)$/m.exec(metrics)[1]);
  };
  const headers = { authorization: `Bearer ${cluster.token}` };
  return {
    ...bench,
    /** Times it from the end of a turn that ran the line, until that turn is saved. */
    async save(conversation, line, awaitSave = (turn) => turn.saved()) {
      const turn = await casulo.beginTurn(conversation);
      await casulo.computer(turn.computerId).save();
      const before = await sentBytes();
      await bench.exec(turn, line);
      const time = await timed(() => turn.end().then(() => awaitSave(turn)));
      return { computerId: turn.computerId, time, bytes: (await sentBytes()) - before };
    },
    archive: (computerId) => api.computers.archiveComputer({ computerId }),
    discard: (computerId) => api.computers.discardComputer({ computerId }),
  };
}

/** Puts a tar archive of such files in the store. Returns the function that times getting them back, onto the disk. */
async function plainRestore({ store, folder }) {
  const [source, target] = [join(folder, 'source'), join(folder, 'target')];
  const { AWS_ACCESS_KEY_ID, AWS_SECRET_ACCESS_KEY, AWS_REGION } = store.env;
  const curl = `curl -fsS --noproxy '*' --aws-sigv4 aws:amz:${AWS_REGION}:s3 -u ${AWS_ACCESS_KEY_ID}:${AWS_SECRET_ACCESS_KEY} -H 'x-amz-content-sha256: UNSIGNED-PAYLOAD' ${store.endpoint}/${store.bucket}/plain.tar`;
  const shell = (line) => run('bash', ['-eo', 'pipefail', '-c', line]);
  await mkdir(source);
  await shell(`cd ${source}; ${fill()}; tar -cf plain.tar w; ${curl} -T plain.tar`);
  await rm(source, { recursive: true });
  return async () => {
    await shell(`mkdir ${target}; sync`);
    const time = await timed(() => shell(`${curl} | tar -xC ${target}; sync -f ${target}`));
    await shell(`rm -r ${target}; sync`);
    return time;
  };
}

export async function saves(cluster) {
  const { save, archive, discard, toOutput, turn } = await savesOn(cluster);
  let conversation, computerId;
  const firsts = await several(3, async () => {
    if (computerId) await discard(computerId);
    const first = await save((conversation = cluster.conversation()), fill());
    return (({ computerId } = first), first);
  });
  const [times, bytes] = [(all) => all.map(({ time }) => time), (all) => all.map(({ bytes }) => bytes)];
  const rows = [alone('First save', times(firsts), ms), alone('Sent by it', bytes(firsts), mib)];

  let round = 0;
  for (const [where, change] of Object.entries(CHANGES)) {
    const all = await several(15, () => save(conversation, change(++round)));
    rows.push(asLong(`Saving 1 MiB in ${where}; the first save`, { casulo: times(all), docker: times(firsts) }));
    rows.push(alone('Sent by it', bytes(all), mib));
  }
  const heard = ({ id }) => cluster.event('computer.saved', computerId, ({ data }) => data.computer.save.turnId === id);
  const unhurried = await several(5, () => save(conversation, CHANGES['one file'](++round), heard));
  rows.push(alone("A turn's end to computer.saved, back to back", times(unhurried), ms));

  await turn(conversation, 'find w -type f | sort | xargs cat | cksum >sum');
  const restore = async () => (
    await archive(computerId),
    await run('sync', []),
    toOutput(conversation, undefined, true)
  );
  const restores = await sideBySide({ rounds: 5, warmUp: 0 }, restore, await plainRestore(cluster));
  await turn(conversation, 'find w -type f | sort | xargs cat | cksum | cmp - sum');
  return [...rows, asLong('Restore to first output; download, unpack and sync', restores)];
}

export async function savesMemory(cluster) {
  const { save, archive, discard, toOutput } = await savesOn(cluster);
  const peakDuring = async (work) => {
    const [node] = cluster.nodes;
    // Sets the kernel's high-water mark back to what is held now.
    writeFileSync(`/proc/${node.child.pid}/clear_refs`, '5');
    await work();
    return node.peakBytes;
  };
  const peaks = [];
  // The first round only lets the process's heap and allocator reach their working size.
  for (const gib of [1, 1, 12]) {
    const conversation = cluster.conversation();
    let saved;
    const saving = await peakDuring(async () => (saved = await save(conversation, noise(gib))));
    assert(saved.bytes > gib * 2 ** 30);
    await archive(saved.computerId);
    peaks.push({ saving, restoring: await peakDuring(() => toOutput(conversation, undefined, true)) });
    await discard(saved.computerId);
  }
  return ['saving', 'restoring'].map((work) => {
    const [small, large] = peaks.slice(1).map((each) => each[work]);
    const ratio = `${(large / small).toFixed(2)}× as much`;
    return [`Node agent's peak memory, ${work} 12 GiB; 1 GiB`, mib(large), '', mib(small), '', ratio];
  });
}

/** No periodic save may do part of the work while the files are being written. */
saves.settings = savesMemory.settings = { store: true, saveInterval: '1h' };
