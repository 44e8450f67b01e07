// Real disks in a real pool, changed through a real overlay mount. What the kernel shows is the right answer.
import { createHash, randomUUID } from 'node:crypto';
import * as fs from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import fc from 'fast-check';
import { afterAll, beforeAll, describe, expect, test } from 'vitest';
import { explain } from '../../../images/guest/files/errors.js';
import { ChangeKind, FileType } from '../../../shared/api.js';
import { nameFromBytes } from '../../../shared/file-names.js';
import { CHUNK_BYTES, LIMITS } from '../../../shared/limits.js';
import { GIB, MIB } from '../../../shared/units.js';
import { Program, run } from '../../../test/harness/programs.js';
import { collect } from '../../../test/harness/wait.js';
import { clone, format, grow } from '../../disks/ext4.js';
import { compare } from './compare.js';
import { readFile } from './read.js';
import { findSecret } from './secrets.js';

const { signal } = new AbortController();
const { CREATED, MODIFIED, REMOVED } = ChangeKind;
const bytes = (path) => Buffer.from(path, 'latin1');
const shown = (path) => nameFromBytes(bytes(path));
const sha1 = (data) => createHash('sha1').update(data).digest('hex');

/** Prints each path with all that counts about it. Names have a character for each byte. */
const VIEW = `
import hashlib, json, os, stat, sys
top, view = sys.argv[1].encode(), {}
def visit(path):
    at = top + path
    s = os.lstat(at)
    names = [name for name in os.listxattr(at, follow_symlinks=False) if name != 'security.selinux']
    own = {'mode': s.st_mode, 'owner': [s.st_uid, s.st_gid], 'device': s.st_rdev, 'size': s.st_size}
    own['attributes'] = [[name, os.getxattr(at, name, follow_symlinks=False).hex()] for name in sorted(names)]
    view[path.decode('latin1') or '/'] = own
    if stat.S_ISREG(s.st_mode): own['hash'] = hashlib.sha1(open(at, 'rb').read()).hexdigest()
    if stat.S_ISLNK(s.st_mode): own['target'] = os.readlink(at).hex()
    if stat.S_ISDIR(s.st_mode):
        own['size'] = 0
        for name in os.listdir(at): visit(path + b'/' + name)
visit(b'')
print(json.dumps(view))`;
/** Each argument is a path, a name and a value, in hex. An empty value removes the attribute. */
const SET_ATTRIBUTES = `
import os, sys
for word in sys.argv[1:]:
    path, name, value = map(bytes.fromhex, word.split(':'))
    if value: os.setxattr(path, name, value, follow_symlinks=False)
    elif name.decode() in os.listxattr(path): os.removexattr(path, name)`;
const ACCESS_LIST = Buffer.from(
  '02000000 01000600ffffffff 0200040007000000 04000400ffffffff 10000400ffffffff 20000400ffffffff'.replaceAll(' ', ''),
  'hex',
);

const python = (script, ...words) => run('/usr/bin/python3', ['-IS', '-c', script, ...words]);
const setAttributes = (...all) =>
  python(SET_ATTRIBUTES, ...all.map((parts) => parts.map((part) => Buffer.from(part).toString('hex')).join(':')));

let folder, holder, pool, image;
/** Mounts are made in the holder's namespace, so they end with it. */
const inside = (script, ...words) =>
  run('nsenter', ['-m', '-t', `${holder.child.pid}`, 'bash', '-ec', script, '-', ...words]);
const seen = (path) => `/proc/${holder.child.pid}/root${path}`;
const unseen = (path) => path.slice(seen('').length);

beforeAll(async () => {
  folder = fs.mkdtempSync(join(tmpdir(), 'casulo-test-'));
  for (const name of ['pool', 'disk', 'root']) fs.mkdirSync(join(folder, name));
  fs.writeFileSync(join(folder, 'host-file'), 'of the host');
  const steps = 'cd "$0"; truncate -s 2G xfs; /sbin/mkfs.xfs -q -m reflink=1 xfs; mount xfs pool; echo ready; exec cat';
  holder = await new Program('unshare', ['--mount', 'sh', '-ec', steps, folder]).says('ready');
  pool = seen(join(folder, 'pool'));
  image = join(pool, 'image');
  for (const path of ['etc/deep/er', 'usr/lib/one', 'usr/bin', 'home/user', 'tmp', 'workspace']) {
    fs.mkdirSync(join(image, path), { recursive: true });
    if (/^(etc|usr)/.test(path)) for (const name of 'ab') fs.writeFileSync(join(image, path, name), path.repeat(900));
  }
  fs.symlinkSync('usr/bin', join(image, 'bin'));
  fs.symlinkSync(folder, join(image, 'to-host'));
  await setAttributes(
    [join(image, 'usr/bin/a'), 'user.small', 'of the image'],
    [join(image, 'usr/bin/b'), 'system.posix_acl_access', ACCESS_LIST],
    [join(image, 'etc'), 'user.large', 'x'.repeat(500)],
  );
});
afterAll(async () => {
  await holder?.finish();
  fs.rmSync(folder, { recursive: true });
});

class Computer {
  disk = join(pool, randomUUID());
  root = seen(join(folder, 'root'));

  /** Gives the work a booted computer. */
  static async with(work, { metacopy = false, allowance = 300 * MIB } = {}) {
    const computer = Object.assign(new Computer(), { metacopy });
    await format(computer.disk, allowance);
    computer.blank = await computer.copy();
    await computer.boot();
    return work(computer).finally(() => computer.stop());
  }

  boot() {
    const layers = 'lowerdir=pool/image,upperdir=disk/upper,workdir=disk/work,index=off,redirect_dir=on';
    const steps = `cd "$1"; mount -o noatime,discard,noinit_itable,data=writeback "$2" disk; mkdir -p disk/{upper,work}
      mount -t overlay -o ${layers},metacopy=$3 overlay root`;
    return inside(steps, folder, unseen(this.disk), this.metacopy ? 'on' : 'off');
  }

  stop = () => inside('umount "$1/root" "$1/disk"', folder);
  sh = (script) => inside(`cd "$1/root"; ${script}`, folder);
  view = async () => JSON.parse(await python(VIEW, this.root));

  async copy() {
    const disk = join(pool, randomUUID());
    await clone(this.disk, disk);
    return { disk, image };
  }

  async snapshot() {
    await inside('/sbin/fsfreeze -f "$1/disk"', folder);
    return this.copy().finally(() => inside('/sbin/fsfreeze -u "$1/disk"', folder));
  }

  async changesOf(script) {
    const before = await this.snapshot();
    await this.sh(script);
    return (await allChanges(before, await this.snapshot())).map(({ kind, path }) => [kind, path]);
  }
}

async function allChanges(before, after, { folder = '/', limit = 10_000 } = {}) {
  const all = [];
  for (let more = true; more;) {
    const page = await compare(before, after, { folder, afterPath: all.at(-1)?.path ?? '', limit }, signal);
    expect(page.changes.length).toBeLessThanOrEqual(limit);
    if (all.length > 0 || page.more) expect(page.changes).not.toEqual([]);
    all.push(...page.changes);
    more = page.more;
  }
  return all;
}

const read = async (layers, path, range) =>
  Buffer.concat(await collect(readFile(layers, { path, offset: 0, ...range }, signal)));

function expectedChanges(before, after, folder = '/') {
  const { S_IFMT, S_IFREG, S_IFDIR, S_IFLNK } = fs.constants;
  const types = { [S_IFREG]: FileType.FILE, [S_IFDIR]: FileType.FOLDER, [S_IFLNK]: FileType.LINK };
  const order = (path) => path.replaceAll('/', '\0');
  return Object.keys({ ...before, ...after })
    .filter((path) => folder === '/' || `${path}/`.startsWith(`${folder}/`))
    .filter((path) => JSON.stringify(before[path]) !== JSON.stringify(after[path]))
    .sort((a, b) => (order(a) < order(b) ? -1 : 1))
    .map((path) => {
      const { mode, size } = after[path] ?? before[path];
      const kind = before[path] ? (after[path] ? MODIFIED : REMOVED) : CREATED;
      return { path: shown(path), kind, type: types[mode & S_IFMT] ?? FileType.SPECIAL, sizeBytes: size };
    });
}

function writeAt(path, position, data) {
  const fd = fs.openSync(path, 'r+');
  fs.writeSync(fd, data, 0, data.length, position);
  fs.closeSync(fd);
}

const remove = (path) => fs.rmSync(path, { recursive: true, force: true });
const NAMES = ['a', 'b', 'a.b', 'a b', 'lib', 'caf\xc3\xa9', '\xe8\xff', 'n'.repeat(255)];
/** `fresh` is a path with nothing at it. None of these follows a link, which could lead to the host's files. */
const OPERATIONS = {
  create: ({ fresh, n }) => fs.writeFileSync(fresh(), Buffer.alloc(n % 20_000, n)),
  overwrite: ({ file, n }) => writeAt(file, n % (fs.statSync(file).size || 1), Buffer.of(n)),
  append: ({ file }) => fs.appendFileSync(file, 'more'),
  rewrite: ({ file }) => fs.writeFileSync(file, fs.readFileSync(file)),
  resize: ({ file, n }) => fs.truncateSync(file, n),
  scatter: ({ file, n }) => [...Array(12).keys()].forEach((at) => writeAt(file, at * 12_288, Buffer.of(n))),
  touch: ({ any }) => fs.lutimesSync(any, 1, 1),
  chmod: ({ file, folder, n }) => fs.chmodSync(n % 3 ? file : folder, n & 0o7777),
  chown: ({ any, n }) => fs.lchownSync(any, n % 2, n % 3 ? 0 : 70_000),
  attribute: ({ file, folder, n }) =>
    setAttributes([n % 2 ? file : folder, `user.${n % 3 ? 'small' : 'large'}`, 'v'.repeat([0, 5, 6, 900, 901][n % 5])]),
  link: ({ file, fresh }) => fs.linkSync(file, fresh()),
  symlink: ({ fresh, n }) => fs.symlinkSync('t'.repeat(58 + (n % 4)), fresh()),
  mkdir: ({ fresh }) => fs.mkdirSync(fresh()),
  remove: ({ any }) => remove(any),
  replace: ({ any, n }) => (remove(any), n % 3 ? fs.mkdirSync(any) : fs.writeFileSync(any, 'in its place')),
  rename: ({ any, fresh }) => fs.renameSync(any, fresh()),
  renameFolder: ({ folder, fresh }) => fs.renameSync(folder, fresh()),
  crowd: ({ fresh }) => {
    const path = fresh();
    fs.mkdirSync(path);
    for (let n = 0; n < 90; n++) fs.writeFileSync(Buffer.concat([path, bytes(`/${'long'.repeat(20)}${n}`)]), `${n}`);
  },
};

async function apply(root, [operation, first, second, n]) {
  const [all, files, folders] = [[], [], [root]];
  for (const parent of folders) {
    const entries = fs.readdirSync(bytes(parent), { withFileTypes: true, encoding: 'latin1' });
    // A crowded folder must not draw all the operations.
    for (const entry of entries.sort((a, b) => (a.name < b.name ? -1 : 1)).slice(0, 10)) {
      all.push(`${parent}/${entry.name}`);
      if (entry.isFile() || entry.isDirectory()) (entry.isFile() ? files : folders).push(all.at(-1));
    }
  }
  // Removals would otherwise leave too little to change.
  if (files.length < 3) {
    files.push(`${root}/${first}-${second}`);
    all.push(files.at(-1));
    fs.writeFileSync(files.at(-1), 'file', { flag: 'wx' });
  }
  const pick = (list, index) => list[index % list.length];
  const fresh = () => {
    const path = bytes(`${pick(folders, second)}/${pick(NAMES, n)}`);
    remove(path);
    return path;
  };
  const [any, file, folder] = [all, files, folders].map((list) => bytes(pick(list, first)));
  try {
    await OPERATIONS[operation]({ any, file, folder, fresh, n });
  } catch (error) {
    // Into itself, from a path that `fresh` removed, of the root, or with too long a redirect.
    if (!['EINVAL', 'ENOENT', 'ENOTDIR', 'EBUSY', 'EXDEV'].includes(error.code)) throw error;
  }
}

test('changes and contents are those that the kernel shows', async () => {
  const number = fc.noBias(fc.nat(300_000));
  const operation = fc.tuple(fc.noBias(fc.constantFrom(...Object.keys(OPERATIONS))), number, number, number);
  const turn = fc.record({
    operations: fc.array(operation, { minLength: 1, maxLength: 14, size: 'max' }),
    limit: fc.noBias(fc.integer({ min: 1, max: 60 })),
    ending: fc.constantFrom('none', 'none', 'none', 'reboot', 'growth'),
    pick: number,
  });
  const history = async (computer, turns) => {
    const moments = [{ layers: await computer.snapshot(), view: await computer.view() }];
    for (const { operations, limit, ending, pick } of turns) {
      for (const each of operations) await apply(computer.root, each);
      if (ending !== 'none') {
        await computer.stop();
        if (ending === 'growth') await grow(computer.disk, join(pool, 'draft'), moments.length * GIB);
        await computer.boot();
      }
      const now = { layers: await computer.snapshot(), view: await computer.view() };
      const [last, earlier] = [moments.at(-1), moments[pick % moments.length]];
      const changes = expectedChanges(last.view, now.view);
      expect(await allChanges(last.layers, now.layers, { limit })).toEqual(changes);
      const paths = Object.keys({ ...earlier.view, ...now.view }).filter((path) => path.length < 60);
      for (const folder of ['/', paths[pick % paths.length]]) {
        const backwards = await allChanges(now.layers, earlier.layers, { folder: shown(folder), limit });
        expect(backwards).toEqual(expectedChanges(now.view, earlier.view, folder));
      }
      for (const path of Object.keys(now.view).filter((path) => now.view[path].hash && !/long\d\d/.test(path)))
        expect(sha1(await read(now.layers, shown(path))), path).toBe(now.view[path].hash);
      moments.push(now);
    }
    expect(await allChanges(computer.blank, moments.at(-1).layers)).toEqual(
      expectedChanges(moments[0].view, moments.at(-1).view),
    );
  };
  await fc.assert(
    fc.asyncProperty(fc.array(turn, { minLength: 6, maxLength: 6 }), fc.boolean(), (turns, metacopy) =>
      Computer.with((computer) => history(computer, turns), { metacopy }),
    ),
    { numRuns: 3, endOnFailure: true },
  );
});

describe('changes', () => {
  test('a write in place is listed under each of its names, however far apart', () =>
    Computer.with(async (computer) => {
      await computer.sh(`mkdir near; echo one >near/file; mkdir -p many/{1..2500}; ln near/file many/2500/link`);
      expect(await computer.changesOf('echo two 1<>near/file')).toEqual([
        [MODIFIED, '/many/2500/link'],
        [MODIFIED, '/near/file'],
      ]);
    }));

  test("a copy of an image's file is no change, until it loses an attribute", () =>
    Computer.with(async (computer) => {
      expect(await computer.changesOf('touch usr/bin/a usr/bin/b etc')).toEqual([]);
      await setAttributes([`${computer.root}/usr/bin/a`, 'user.small', '']);
      expect(await allChanges(computer.blank, await computer.snapshot())).toMatchObject([{ path: '/usr/bin/a' }]);
    }));

  test('terabytes of holes are not read, and space that was never written is zeros', () =>
    Computer.with(async (computer) => {
      const make = (name) => `truncate -s 2T ${name}; echo end >>${name}`;
      await computer.sh(`${make('same')}; ${make('other')}; head -c 9000 /dev/zero >zeros`);
      const script = `${make('new')}; mv new same; echo x | dd of=other bs=1 seek=1T conv=notrunc
        rm zeros; fallocate -l 9000 zeros`;
      expect(await computer.changesOf(script)).toEqual([[MODIFIED, '/other']]);
      const range = { offset: 2 ** 40 - 2, length: 5 };
      expect(String(await read(await computer.snapshot(), '/other', range))).toBe('\0\0x\n\0');
    }));

  test('special files count, and one that is deleted but still open is gone', () =>
    Computer.with(async (computer) => {
      await computer.sh('echo x >orphan; mknod device c 1 3');
      const fd = fs.openSync(`${computer.root}/orphan`, 'r');
      const script = 'rm orphan device; mknod device c 300 300; mkfifo pipe';
      expect(await computer.changesOf(script).finally(() => fs.closeSync(fd))).toEqual([
        [MODIFIED, '/device'],
        [REMOVED, '/orphan'],
        [CREATED, '/pipe'],
      ]);
    }));

  test('disks that share nothing are compared in full', async () => {
    const made = (text) =>
      Computer.with(async (computer) => {
        await computer.sh(`mkdir in; echo same >in/same; echo ${text} >in/other`);
        return computer.snapshot();
      });
    expect(await allChanges(await made('one'), await made('two'))).toMatchObject([{ path: '/in/other' }]);
  });

  test("Casulo's own files are left out, and so are the folders that hold only those", () =>
    Computer.with(async (computer) => {
      const browser = `touch tmp/.X0-lock workspace/.casulo-${randomUUID()}; mkdir tmp/org.chromium.Chromium.iZjOi2
        cd home/user; mkdir -p Downloads .config/{casulo-browser/Default,glib-2.0/settings} .cache/casulo-browser
        touch .config/glib-2.0/settings/keyfile .config/own`;
      expect(await computer.changesOf(browser)).toEqual([
        [CREATED, '/home/user/.config'],
        [CREATED, '/home/user/.config/own'],
      ]);
    }));

  test('a folder too deep to name stands for all that it holds, and a page of long paths ends early', () =>
    Computer.with(async (computer) => {
      const name = 'd'.repeat(250);
      const down = (levels) => `for _ in {1..${levels}}; do mkdir -p ${name}; cd ${name}; done`;
      const before = await computer.snapshot();
      const added = await computer.changesOf(`${down(16)}; touch {1..600}; ${down(4)}; echo one >file`);
      expect(added).toHaveLength(617);
      expect(await computer.changesOf(`${down(20)}; echo hidden-value >file`)).toEqual([
        [MODIFIED, `/${name}`.repeat(17)],
      ]);
      const after = await computer.snapshot();
      expect((await compare(before, after, { folder: '/', afterPath: '', limit: 1000 }, signal)).more).toBe(true);
      expect((await findSecret(after.disk, { KEY: 'hidden-value' })).path).toBe(`${`/${name}`.repeat(20)}/file`);
    }));

  test('a very large folder comes in order', () =>
    Computer.with(async (computer) => {
      const changes = await computer.changesOf(`mkdir big; cd big; touch 0; perl -e 'link 0, $_ for 1..21000'`);
      const names = Array.from({ length: 21_001 }, (_, n) => `/big/${n}`).sort();
      expect(changes.map(([, path]) => path).join()).toBe(['/big', ...names].join());
    }));
});

describe('one snapshot', () => {
  const SECRET = 'first line\nsecond línea';
  let layers;
  beforeAll(() =>
    Computer.with(async (computer) => {
      await computer.sh(`mkdir -p in/ner; echo text >in/file; mkfifo pipe; mv usr/lib moved
        ln -s /in/ner absolute; ln -s ../../../../in/file in/up; ln -s loop loop; ln -s in/file/ slash
        ln -s ${folder}/host-file escape; ln -s ../../../../../../..${folder}/host-file climb
        ln -s absolute/../file physical; ln -s a-link-target link; touch in/a-file-name
        touch old; chattr -e old; for at in 0 60000 6000000; do echo $at | dd of=old bs=1 seek=$at; done`);
      fs.writeFileSync(`${computer.root}/in/large`, `${'.'.repeat(CHUNK_BYTES - 5)}${SECRET}`);
      await setAttributes([`${computer.root}/in/ner`, 'user.note', 'an-attribute']);
      layers = await computer.snapshot();
    }),
  );
  const edited = async (...requests) => {
    const disk = join(pool, randomUUID());
    await clone(layers.disk, disk);
    await run('/sbin/debugfs', ['-w', '-f', '-', disk], requests.join('\n'));
    return { disk, image };
  };

  test("links are followed inside the computer's own files", async () => {
    for (const path of ['/in/up', '/physical', '/../in/file']) expect(String(await read(layers, path))).toBe('text\n');
    expect(await read(layers, '/bin/a')).toEqual(fs.readFileSync(join(image, 'usr/bin/a')));
    expect(await read(layers, '/moved/one/a')).toEqual(fs.readFileSync(join(image, 'usr/lib/one/a')));
  });

  test('a file comes in chunks, from any offset', async () => {
    const chunks = await collect(readFile(layers, { path: '/in/large', offset: 0 }, signal));
    expect(Math.max(...chunks.map(({ length }) => length))).toBe(CHUNK_BYTES);
    expect(String(await read(layers, '/in/large', { offset: CHUNK_BYTES - 5 }))).toBe(SECRET);
    expect(await read(layers, '/in/file', { offset: 99 })).toHaveLength(0);
  });

  test('a file without extents is read too', async () => {
    const expected = Buffer.alloc(6_000_008);
    for (const at of [0, 60_000, 6_000_000]) expected.write(`${at}\n`, at);
    expect(sha1(await read(layers, '/old'))).toBe(sha1(expected));
  });

  test.each([
    ['/escape', 'ENOENT'],
    ['/climb', 'ENOENT'],
    ['/to-host/host-file', 'ENOENT'],
    ['/usr/lib/one/a', 'ENOENT'],
    ['/nul\0', 'ENOENT'],
    ['/in', 'EISDIR'],
    ['/pipe', 'ENXIO'],
    ['/in/file/more', 'ENOTDIR'],
    ['/slash', 'ENOTDIR'],
    ['/loop', 'ELOOP'],
    [`/${'n'.repeat(256)}`, 'ENAMETOOLONG'],
  ])('%j is refused as the guest refuses %s', async (path, code) => {
    const { reason, message } = explain(Object.assign(new Error(), { code }), path);
    await expect(read(layers, path)).rejects.toMatchObject({ reason, message });
  });

  test.each([
    ['/to-host', 'FILE_NOT_FOUND'],
    ['/../..', 'COMPUTER_FAILED'],
    ['../..', 'COMPUTER_FAILED'],
  ])('a redirect to %s does not lead to the host', async (redirect, reason) => {
    const forged = await edited(`ea_set /upper/moved trusted.overlay.redirect ${redirect}`);
    await expect(read(forged, '/moved/host-file')).rejects.toMatchObject({ reason });
  });

  test("nor does a file that claims the image's contents", async () => {
    const set = 'ea_set /upper/in/file trusted.overlay';
    const forged = await edited(`${set}.metacopy ""`, `${set}.redirect /to-host/host-file`);
    await expect(read(forged, '/in/file')).rejects.toMatchObject({ reason: 'COMPUTER_FAILED' });
  });

  test.each([
    [SECRET, '/in/large'],
    ['a-link-target', '/link'],
    ['a-file-name', '/in/a-file-name'],
    ['an-attribute', '/in/ner'],
    ['usr/binusr/bin', undefined],
    ['overlay', undefined],
    [SECRET.slice(0, LIMITS.setup.leastSecretBytes - 1), undefined],
  ])('the secret %j is found at %s', async (value, path) => {
    expect(await findSecret(layers.disk, { OTHER: 'not there', KEY: value })).toEqual(path && { name: 'KEY', path });
  });

  test.each([
    ['feature needs_recovery', 'not shut down cleanly'],
    ['ssv inodes_per_group 0', 'not laid out'],
    ['ln /upper/in /upper/in/ner/again', 'in two places'],
    ['sif /upper/in links_count 0', 'not in use'],
    ['sif /upper/in block[0] 0', 'tree of extents'],
    ['sif /upper/in block[5] 4000000000', 'past its own end'],
    ['zap_block -f /upper/in 0', 'is broken'],
  ])('damage by "%s" is named', async (request, words) => {
    const blank = { disk: join(pool, randomUUID()), image };
    await format(blank.disk, 64 * MIB);
    await expect(allChanges(blank, await edited(request))).rejects.toMatchObject({
      reason: 'COMPUTER_FAILED',
      message: expect.stringContaining(words),
    });
  });

  test.each([
    [MIB, 'cut short'],
    [0, 'not an ext4 file system'],
  ])('a disk that ends after %d bytes is refused', async (length, words) => {
    const cut = await edited();
    fs.truncateSync(cut.disk, length);
    await expect(read(cut, '/in/file')).rejects.toThrow(words);
  });

  test('random damage gives an answer or a refusal, and leaves no file open', async () => {
    const requests = ['imap /upper', 'imap /upper/in', 'imap /upper/in/large', 'blocks /upper', 'blocks /upper/in'];
    const said = await run('/sbin/debugfs', ['-f', '-', layers.disk], requests.join('\n'));
    const places = [...said.matchAll(/at block (\d+), offset (\w+)|^(\d+) $/gm)].map(
      ([, block, offset = 0, data]) => Number(block ?? data) * 4096 + Number(offset),
    );
    expect(places).toHaveLength(requests.length);
    const spot = fc.tuple(fc.constantFrom(1024, 4096, ...places), fc.nat(255), fc.nat(255));
    const disk = join(pool, 'damaged');
    await fc.assert(
      fc.asyncProperty(fc.array(fc.noBias(spot), { minLength: 4 }), async (spots) => {
        await clone(layers.disk, disk);
        for (const [place, offset, value] of spots) writeAt(disk, place + offset, Buffer.of(value));
        const outcomes = await Promise.allSettled([
          allChanges(layers, { disk, image }),
          read({ disk, image }, '/in/large', { length: MIB }),
          findSecret(disk, { KEY: 'not there' }),
        ]);
        for (const { reason } of outcomes) if (reason) expect(reason.name, reason.stack).toBe('CasuloError');
      }),
      { numRuns: 40 },
    );
    const open = fs
      .readdirSync('/proc/self/fd')
      .map((fd) => fs.statSync(`/proc/self/fd/${fd}`, { throwIfNoEntry: false }));
    expect(open.filter((file) => file?.dev === fs.statSync(pool).dev)).toEqual([]);
  });

  test('a cancelled call stops', async () => {
    const page = { folder: '/', afterPath: '', limit: 1 };
    await expect(compare(layers, layers, page, AbortSignal.abort())).rejects.toMatchObject({ reason: 'CANCELLED' });
  });
});
