const [TILDE, DOT, RETURN] = Buffer.from('~.\r');

/** As in ssh: at the start of a line, `~.` leaves, and `~~` types one `~`. */
export class EscapeWatcher {
  private state: 'line start' | 'tilde' | 'within' = 'line start';

  push(typed: Uint8Array): { data: Buffer; leave: boolean } {
    const data: number[] = [];
    for (const byte of typed) {
      if (this.state === 'line start' && byte === TILDE) {
        this.state = 'tilde';
        continue;
      }
      if (this.state === 'tilde' && byte === DOT) return { data: Buffer.from(data), leave: true };
      if (this.state === 'tilde' && byte !== TILDE) data.push(TILDE as number);
      data.push(byte);
      this.state = byte === RETURN ? 'line start' : 'within';
    }
    return { data: Buffer.from(data), leave: false };
  }
}
