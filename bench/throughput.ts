import assert from 'node:assert';
import { randomBytes } from 'node:crypto';
import { Readable } from 'node:stream';
import { Header } from 'tar';
import { Program } from '../test/harness/programs.js';
import * as baseline from './baseline.js';
import { median, row, sideBySide, timed } from './measure.js';

const MIB = 256;
const BYTES = MIB * 2 ** 20;
const PART = randomBytes(2 ** 20);
const CALLERS = 64;
const WINDOW_MS = 3000;

const parts = () => Array(MIB).fill(PART);
const rate = (ms) => `${Math.round((MIB * 1000) / ms)} MiB/s`;

async function drain(stream, lengthOf = (data) => data.length) {
  let bytes = 0;
  for await (const each of stream) bytes += lengthOf(each);
  assert(bytes >= BYTES);
}

function archive() {
  const header = Buffer.alloc(512);
  new Header({ path: 'big', type: 'File', mode: 0o644, size: BYTES }).encode(header);
  return Readable.from([header, ...parts(), Buffer.alloc(1024)]);
}

export async function transfers(cluster) {
  const [turn, container] = [await cluster.casulo.beginTurn(cluster.conversation()), await baseline.startContainer()];
  const { computerId } = turn;
  const line = `head -c ${MIB}M /dev/zero`;
  const compare = async (work, ours, theirs) =>
    row(
      `${work}, ${MIB} MiB`,
      await sideBySide(
        { rounds: 5 },
        () => timed(ours),
        () => timed(theirs),
      ),
      rate,
    );
  return [
    await compare(
      'Output',
      async () => drain((await turn.spawn(line)).bytes(), ({ data }) => data.length),
      async () => assert((await baseline.exec(container, line)) >= BYTES),
    ),
    await compare(
      'Upload',
      () => turn.writeFile('big', Readable.from(parts())),
      () => container.putArchive(archive(), { path: '/workspace' }),
    ),
    await compare(
      'Download',
      () => drain(cluster.api.files.readFile({ computerId, path: 'big' }), ({ data }) => data.length),
      async () => drain(await container.getArchive({ path: '/workspace/big' })),
    ),
  ];
}

export async function besideTransfer(cluster) {
  const [turn, other] = await Promise.all([1, 2].map(() => cluster.casulo.beginTurn(cluster.conversation())));
  await other.writeFile('big', Readable.from(parts()));
  const trips = async (count) => {
    const times = [];
    while (times.length < count) times.push(await timed(() => turn.exec('true')));
    return times;
  };
  await trips(1000);
  const usual = await trips(200);
  // In a process of its own, so that this one's event loop is not what is measured.
  const script = `import { Casulo } from 'casulo';
    const computer = new Casulo().computer('${other.computerId}');
    for (;;) for await (const _ of (console.log('reading'), computer.readFileStream('big')));`;
  const env = { CASULO_DATA_DIR: cluster.dataDir };
  const reader = await new Program(process.execPath, ['--input-type=module', '-e', script], { env }).says('reading');
  const beside = await trips(200).finally(() => reader.stop());
  return [row("A command's round trip during a download, beside its usual", { casulo: beside, docker: usual })];
}

/** Steps a second, with every caller taking one after another. */
async function pace(step) {
  let count = 0;
  const ms = await timed(async () => {
    const endAt = performance.now() + WINDOW_MS;
    const callers = Array.from({ length: CALLERS }, async (_, caller) => {
      for (; performance.now() < endAt; count++) await step(caller);
    });
    await Promise.all(callers);
  });
  return ms / count;
}

export async function turns(cluster) {
  const { api } = cluster;
  const turn = async (caller) => {
    const begun = await api.turns.beginTurn({ conversationId: `${caller}` });
    await api.turns.endTurn({ turnId: begun.turn.id });
  };
  for (let caller = 0; caller < CALLERS; caller++) await turn(caller);
  const times = await sideBySide(
    { rounds: 4 },
    () => pace(turn),
    () => pace(() => api.agents.listSizes({})),
  );
  const figures = row(`Turns begun and ended, ${CALLERS} callers`, times, (ms) => `${Math.round(1000 / ms)}/s`);
  return [figures.with(-1, `a turn for ${(median(times.casulo) / median(times.docker)).toFixed(1)} calls`)];
}
turns.settings = { rateLimit: 999_999 };
