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

/**
 * With control, the page sends these as JSON on the picture's socket, in line with its keys and clicks, which are
 * binary. It sends no more input until the outcome has come back. Any message on the status socket wakes the computer.
 */
export interface TextInput {
  kind: 'type' | 'paste';
  text: string;
}

/** `ignored`: nothing on the screen took the paste. `failed`: all, some or none of the text has arrived. */
export type TextOutcome = 'done' | 'ignored' | 'failed';
