import ms from 'ms';

export function roughly(durationMs: number): string {
  return durationMs < 1000 ? '0s' : ms(durationMs);
}

export function ago(time: Date | undefined): string {
  return time ? `${roughly(Date.now() - time.getTime())} ago` : '';
}
