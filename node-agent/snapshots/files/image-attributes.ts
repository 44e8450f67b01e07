// The extended attributes of an image's files. Node cannot read them, so one Perl process answers all the questions.
import { createInterface } from 'node:readline';
import { PassThrough, Readable } from 'node:stream';
import { CasuloError } from '../../../shared/errors.js';
import { readFrom } from '../../system/tools.js';
import type { Attributes } from './attributes.js';

/** llistxattr and lgetxattr. */
const SYSCALLS = process.arch === 'arm64' ? ['12', '9'] : ['195', '192'];
/** For each path, a line of names and values in hex. */
const SCRIPT = String.raw`
  my ($list, $get) = map { 0 + $_ } @ARGV;
  my $buffer = "\0" x 65536;
  ($/, $|) = ("\0", 1);
  sub answer { $_[0] >= 0 or die "cannot read an image's attributes: $!\n"; substr $buffer, 0, $_[0] }
  while (my $path = <STDIN>) {
    chomp $path;
    my @names = split /\0/, answer(syscall $list, $path, $buffer, 65536);
    print join(' ', map { unpack('H*', $_) . '=' . unpack 'H*', answer(syscall $get, $path, $_, $buffer, 65536) } @names), "\n";
  }`;
/** The entries of an access list that name a user or a group. */
const WITH_ID = [0x2, 0x8];

export class ImageAttributes {
  private readonly paths = new PassThrough();
  private answers?: AsyncIterator<string, undefined>;

  constructor(private readonly signal?: AbortSignal) {}

  /** As a disk would store them. */
  async of(path: Buffer): Promise<Attributes> {
    this.answers ??= this.start();
    this.paths.write(Buffer.concat([path, Buffer.of(0)]));
    const { value: line } = await this.answers.next();
    if (line === undefined) throw new CasuloError('COMPUTER_FAILED', "The image's attributes could not be read.");
    const attributes: Attributes = new Map();
    for (const [, hexName = '', hexValue = ''] of line.matchAll(/(\w+)=(\w*)/g)) {
      const [name, value] = [Buffer.from(hexName, 'hex').toString('latin1'), Buffer.from(hexValue, 'hex')];
      attributes.set(name, (name.startsWith('system.posix_acl_') ? shortened(value) : value).toString('latin1'));
    }
    return attributes;
  }

  close(): void {
    this.paths.end();
  }

  private start(): AsyncIterator<string, undefined> {
    const output = readFrom(['perl', '-e', SCRIPT, ...SYSCALLS], { signal: this.signal }, this.paths);
    const lines = createInterface({ input: Readable.from(output) });
    // The next question gets the error, and there may be none.
    lines.on('error', () => undefined);
    return lines[Symbol.asyncIterator]();
  }
}

/** ext4 stores an access list as version 1, in which an entry that needs no id has none. */
function shortened(list: Buffer): Buffer {
  const parts: Buffer[] = [Buffer.of(1, 0, 0, 0)];
  for (let at = 4; at < list.length; at += 8)
    parts.push(list.subarray(at, at + (WITH_ID.includes(list.readUInt16LE(at)) ? 8 : 4)));
  return Buffer.concat(parts);
}
