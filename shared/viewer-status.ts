/** What the coordinator tells the viewer page, at each change and at least this often. */
export const STATUS_EVERY_MS = 5000;

export interface ViewerStatus {
  state: 'running' | 'hibernated' | 'stopped' | 'unreachable';
  /** Empty while there is no screen. */
  screenId: string;
  locale: string;
  control: boolean;
  /** The token to connect with from now on. */
  ticket: string;
}

/** With control, the page sends text to type, which gets this answer. An empty message only wakes the computer. */
export const TYPED = 'typed';
